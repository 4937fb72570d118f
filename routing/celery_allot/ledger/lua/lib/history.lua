-- The timeline: the latest attempts that have ended.

local KEPT = 10000

-- `report` is what the attempt's worker measured.
function history.add(task, outcome, report)
  if meta.history == 0 or not task.name then return end
  call('LPUSH', prefix .. 'history', pack({
    id = task.id, name = task.name, outcome = outcome, host = task.needs and task.host,
    needs = task.needs, at = task.at, ready = task.ready, granted = task.needs and task.granted,
    claimed = task.claimed, ended = now, report = report, sizes = task.sizes,
  }))
end

function history.trim()
  if meta.history == 0 then
    call('UNLINK', prefix .. 'history')
  else
    call('LTRIM', prefix .. 'history', '0', (meta.history or KEPT) - 1)
  end
end
