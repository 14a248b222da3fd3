-- The jobs of a durable queue that Redis has no room for, and that wait in D1.
--
-- Their ids are above the counter `excess_after` and at most `excess_last`. They come to Redis in
-- order as room frees. If delayed, blocked or dead jobs keep the room, the jobs that are due may go
-- a quarter over the limit, and `excess_due_after` is how far the search for those has come. Jobs
-- of a group that is not ready get only half of that quarter, so that they cannot shut out the rest.
local excess = { OVERDRAFT = 1.25, OVERDRAFT_IF_BLOCKED = 1.125 }

function excess.exists(queue)
  return queue.counters.excess_after < queue.counters.excess_last
end

-- Notes that jobs from the id `first` to the id `last` are left in D1.
function excess.add(queue, first, last)
  local counters, is_first = queue.counters, not excess.exists(queue)
  for _, name in ipairs({ "excess_after", "excess_due_after" }) do
    counters[name] = is_first and first - 1 or math.min(counters[name], first - 1)
  end
  counters.excess_last = math.max(counters.excess_last, last)
end

function excess.has_room(queue)
  return store.used_bytes(queue) < queue.max_bytes * 0.75
end

-- Which jobs to fetch from D1 now, as {after, last, whether only those that are due}; or false.
function excess.to_fetch(queue, is_any_ready)
  local counters = queue.counters
  if not excess.exists(queue) then
    return false
  elseif excess.has_room(queue) then
    return { counters.excess_after, counters.excess_last, false }
  end
  local after = math.max(counters.excess_after, counters.excess_due_after)
  local may_overdraw = not is_any_ready and store.used_bytes(queue) < queue.max_bytes * excess.OVERDRAFT
  return may_overdraw and after < counters.excess_last and { after, counters.excess_last, true }
end
