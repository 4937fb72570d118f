-- What idle processes keep of a host's memory and GPUs. It is booked nowhere: the workers of a host
-- hear of it here, and give it up when a task needs the room.

function leftovers.note(worker, kept)
  local host = hosts.get(worker.host)
  if worker.keeps ~= (kept and true) then
    worker.keeps = kept and true
    workers.put(worker.id, worker)
  end
  if not records.are_equal(host.workers[worker.id].kept, kept) then hosts.note(host, worker.id, 'kept', kept) end
end

-- Returns a HostUse.
function leftovers.beside(worker)
  local host = hosts.get(worker.host)
  local use = { workers = 0, memory = host.quota.memory }
  for id, listed in pairs(host.workers) do
    use.workers = use.workers + 1
    for what, amount in pairs(id ~= worker.id and listed.kept or NONE) do
      use.kept = use.kept or {}
      use.kept[what] = (use.kept[what] or 0) + amount
    end
  end
  if use.workers > 1 then
    use.booked = { memory = host.used.memory or 0 }
    for id, amount in pairs(host.busy.gpu or NONE) do use.booked['gpu:' .. id] = amount end
  end
  return use
end
