-- The records of workers. In a large fleet, a worker's is seldom still decoded when its next sync comes. So the layer
-- that a sync writes, the pulse, has all that the next needs, in places of fixed size. The rest is decoded once it
-- is asked for.

-- Only a worker with none of these has a pulse. Any other has a plain layer.
local UNUSUAL = { dead = true, closing = true, fault = true, stall = true, keeps = true, stops = true, evicted = true }
-- Nothing else in a record has these bytes: they are no text, and Lua packs so small a map otherwise.
-- The value of `claimed` follows the pulse.
local START, PULSE = '\222\0\6\163seq\207', '>c8I8c7I8c7I8c7I8c8I8c8'

local PARTIAL = {}
local getmetatable, setmetatable = getmetatable, setmetatable

local function layer(worker)
  if not (worker.armed and worker.epoch) or getmetatable(worker) ~= PARTIAL and records.has_any(worker, UNUSUAL) then
    return pack({ seq = worker.seq, heard = worker.heard, claimed = worker.claimed })
  end
  return struct.pack(PULSE, START, worker.seq, '\165heard\207', worker.heard, '\165armed\207', worker.armed,
    '\165epoch\207', worker.epoch, '\166period\207', worker.period, '\167claimed') .. pack(worker.claimed)
end

local function read(raw, id)
  local from = string.find(raw, START, 1, true)
  if not from then return store.read_layered(raw) end
  local _, seq, _, heard, _, armed, _, epoch, _, period = struct.unpack(PULSE, raw, from)
  local worker = { id = id, seq = seq, heard = heard, armed = armed, epoch = epoch, period = period, claimed = nil }
  return setmetatable(worker, PARTIAL), string.sub(raw, 1, from - 1)
end

local function is_spent(worker)
  return store.is_fleet_large() and getmetatable(worker) == PARTIAL
end

local get, put, drop, own = store.table('workers', { read = read, layer = layer, is_spent = is_spent })

local function complete(worker)
  if getmetatable(worker) ~= PARTIAL then return worker end
  local stored = store.read_layered(own.raws[worker.id])
  setmetatable(worker, nil)
  for field, value in pairs(stored) do
    if worker[field] == nil then worker[field] = value end
  end
  return worker
end

function PARTIAL.__index(worker, field)
  if not UNUSUAL[field] then return complete(worker)[field] end
end

-- For a sync, which takes no field away.
pulses.get, pulses.drop = get, drop

function pulses.get_whole(id)
  return complete(get(id))
end

function pulses.put(id, worker)
  put(id, complete(worker))
end

-- At the end of its sync. Whoever has changed another of its fields has put it.
function pulses.save(worker, claimed)
  worker.claimed = claimed
  store.put_layer(own, worker.id)
end

function pulses.is_unwritten(id)
  return own.layered and own.layered[id]
end
