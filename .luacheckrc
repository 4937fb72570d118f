std = "lua51"
max_line_length = 110
read_globals = { "redis", "cmsgpack", "KEYS", "ARGV" }

-- The prelude declares these as locals, and the other files are joined to it.
local shared = { "FORMAT", "UNIT", "SECOND", "SLOTS", "call", "pack", "unpack_one", "prefix", "args", "now", "stored" }
local modules = {
  "meta", "store", "timers", "labels", "accounts", "hosts", "rates", "rooms", "lines", "placement", "holds",
  "wakes", "grants", "pump", "tasks", "leases", "gangs", "reservations", "workers", "recovery",
}
files["routing/celery_allot/ledger/lua"] = { read_globals = shared, globals = modules }
files["routing/celery_allot/ledger/lua/prelude.lua"] = { ignore = { "211" } }
