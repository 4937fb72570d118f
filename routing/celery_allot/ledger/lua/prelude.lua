-- Opens every script. A script is this file, then lib/, then one transition. Each file of lib/
-- fills the module of its own name; ../scripts.py declares them.
--
-- KEYS[1]  the ledger's `meta` key; every other key shares its prefix (see ../keys.py)
-- ARGV[1]  the transition's arguments, as a MessagePack map
-- ARGV[2]  a message, where the transition takes one
--
-- Times are microseconds on Redis's clock. Amounts are integers: bytes, or millionths of a count.

local FORMAT = 1
local UNIT = 1000000
local SECOND = 1000000
local SLOTS = 'slots'

local call = redis.call
local pack, unpack_one = cmsgpack.pack, cmsgpack.unpack
local prefix = string.sub(KEYS[1], 1, -5)
local args = unpack_one(ARGV[1])

local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

local stored = call('HMGET', KEYS[1], 'format', 'state')
if stored[1] and tonumber(stored[1]) ~= FORMAT then
  return redis.error_reply('ALLOTFORMAT ' .. stored[1])
end
local meta = stored[2] and unpack_one(stored[2])
  or { born = now, epoch = now, seq = 0, token = 0, turn = 1, keyed = 0, rev = 0, roster = 0, parked = {} }

-- Redis runs a script's whole text on each call, so a module's file runs only once it is used.
local load_module
local on_first_use = {
  __index = function(module, name)
    setmetatable(module, nil)
    load_module(module)
    return module[name]
  end,
}

local function is_loaded(module)
  return next(module) ~= nil
end
