-- Opens the library. ../scripts.py joins this file and the folders, in this order:
--   store  limits  hosts  scheduler  upkeep  calls
-- A file fills the module of its own name, and uses only those of its folder and the ones before it.
-- Each file of calls/ is the body of a function that Python calls.
--
-- keys[1]  the ledger's `meta` key; every other key shares its prefix (see ../keys.py)
-- keys[2]  where format 1 had that key; absent on a cluster
-- argv[1]  the call's arguments, as a MessagePack map (see ../schema/)
-- argv[2]  and on: records and messages, where the call takes them
--
-- Times are microseconds on Redis's clock. Amounts are integers: bytes, or millionths of a count.

local FORMAT = '3'
local UNIT = 1000000
local SECOND = 1000000
local SLOTS, THREAD_SLOTS = 'slots', 'thread_slots'
local NONE = {}

local call = redis.call
local pack, unpack_one = cmsgpack.pack, cmsgpack.unpack
local pairs, ipairs, next, tonumber, type, unpack = pairs, ipairs, next, tonumber, type, unpack
local string, struct, math, table, pcall = string, struct, math, table, pcall

-- Of the call that is running.
local keys, argv, args, prefix, now, meta
-- The key of each plain name: `named.tasks` is `prefix .. 'tasks'`, without the joining.
local named
local NAMING = {
  __index = function(known, name)
    known[name] = prefix .. name
    return known[name]
  end,
}

local calls, resets = {}, {}

-- For a module to forget what it has learnt in the call before.
local function on_each_call(reset)
  resets[#resets + 1] = reset
end

-- Reads `meta`. Returns the reply that stands in for the call's, if the ledger cannot serve it.
local function open(name)
  for i = 1, #resets do resets[i]() end
  local format = store.open()
  return (format ~= FORMAT or meta.repair) and repair.stand_in(name, format)
end

-- Gives a failure the code by which the client knows it. Redis's own codes pass through.
local function coded(failure)
  local text = type(failure) == 'table' and failure.err or tostring(failure)
  local code, rest = string.match(text, '^(%u+) (.*)')
  if code and code ~= 'ERR' and code ~= 'WRONGTYPE' then return text end
  -- Within a function, Redis gives an ACL's refusal no code of its own.
  if string.find(text, '^ERR ACL ') or string.find(text, '^ERR The user ') then return 'NOPERM ' .. rest end
  return 'ALLOTDAMAGE ' .. text
end

-- These write what the journal and the inbox have together with their own changes.
local CATCH_UP = { sync = true, submit = true, flush = true }

-- Writes what the journal has: see store/journal.lua.
local function follow_journal(name, time)
  for _, item in ipairs(journal.unread()) do
    now = item.at
    for i = 1, #resets do resets[i]() end
    pulls.replay(item)
  end
  now = time
  pulls.write()
  store.commit(NONE, true)
  open(name)
end

-- What it had is then as lost as the last writes before a restart: workers report it after the repair.
local function give_up_journal(name, time, failure)
  if not string.find(coded(failure), '^ALLOTDAMAGE') then error(failure, 0) end
  now = time
  open(name)
  strays.report('the journal could not be followed')
  meta.repair, meta.doubt = { since = now }, now
  store.commit(NONE)
  return open(name)
end

-- For a call that may commit nothing itself.
local function take_inbox(name)
  local is_brief, has_calls = submissions.catch_up()
  if not has_calls then return end
  store.commit(NONE, is_brief)
  open(name)
end

local function run(name)
  local clock = call('TIME')
  local time = clock[1] * SECOND + clock[2]
  args, now = unpack_one(argv[1]), time
  inbox.forget()
  local stand_in = open(name)
  if not stand_in and not meta.repair and journal.is_open() and not (CATCH_UP[name] and journal.is_read()) then
    local is_followed, failure = pcall(follow_journal, name, time)
    stand_in = not is_followed and give_up_journal(name, time, failure)
  end
  if stand_in then return stand_in end
  -- The last two come before the ledger can be trusted.
  if meta.inbox and not CATCH_UP[name] and name ~= 'note_server' and name ~= 'repair' then take_inbox(name) end
  return calls[name]()
end

-- While a slot is half moved, Redis refuses each key that this node lacks, but only once a function
-- comes to it, perhaps between two writes. A key that never exists brings that out first.
local function is_moving(meta_key)
  local absent = meta_key .. ':none'
  return not pcall(call, 'EXISTS', absent) and redis.acl_check_cmd('EXISTS', absent)
end

local function dispatch(name, given_keys, given_argv)
  if not given_keys[2] and is_moving(given_keys[1]) then return redis.error_reply('TRYAGAIN The slot is moving') end
  if not keys or keys[1] ~= given_keys[1] then
    prefix, named = string.sub(given_keys[1], 1, -5), setmetatable({}, NAMING)
  end
  keys, argv = given_keys, given_argv
  local is_done, reply = pcall(run, name)
  argv, args = nil, nil
  if is_done then return reply end
  return redis.error_reply(coded(reply))
end
