std = "lua51"
max_line_length = 120
read_globals = { "redis", "cmsgpack", "cjson", "struct" }

-- The prelude and scripts.py declare these as locals, and the other files are joined to them.
local root = "routing/celery_allot/ledger/lua/"
local below = {
  "FORMAT", "UNIT", "SECOND", "SLOTS", "THREAD_SLOTS", "NONE",
  "call", "pack", "unpack_one", "prefix", "named", "args", "now", "argv", "keys", "on_each_call",
}

local function with(names, more)
  local all = { (table.unpack or unpack)(names) }
  for _, name in ipairs(more) do all[#all + 1] = name end
  return all
end

-- A file may change only its own module, and use only those of its folder and of the folders before it.
for _, folder in ipairs({ "store", "limits", "hosts", "scheduler", "upkeep" }) do
  local modules = {}
  for file in io.popen("ls " .. root .. folder):lines() do modules[#modules + 1] = file:match("^(.*)%.lua$") end
  below = with(below, modules)
  for _, name in ipairs(modules) do
    local others = {}
    for _, each in ipairs(below) do others[#others + 1] = each ~= name and each or nil end
    files[root .. folder .. "/" .. name .. ".lua"] = { read_globals = others, globals = { "meta", name } }
  end
end
files[root .. "calls"] = { read_globals = with(below, { "calls" }), globals = { "meta" } }
files[root .. "calls/repair.lua"] = { globals = { "args" } }
files[root .. "prelude.lua"] = { read_globals = below, ignore = { "211", "221", "231", "241" } }
