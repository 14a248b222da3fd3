-- Counts a queue's jobs by stage, once the leases that have ended are taken back.
--
-- Reply:  {{ready, delayed, leased, blocked, dead, age in ms of the oldest that is ready},
--          whether D1 has jobs that Redis has no room for}
-- Repeat: safe.
-- Cost:   9 commands and a flush; 2 if the queue is empty.
local requests = take.list(function()
  return { queue = store.take_queue() }
end)

jobs.run(requests, function(queue)
  if queue.counters.size == 0 then
    return { { 0, 0, 0, 0, 0, 0 }, excess.exists(queue) }
  end
  local function count(set, up_to)
    if up_to then
      return store.call(queue, set, "ZCOUNT", "-inf", batch.integer(up_to))
    end
    return store.call(queue, set, "ZCARD")
  end
  local lapsed = jobs.reap(queue) <= batch.now and count(queue.leased, batch.now) or 0
  local ready = count(queue.waiting, jobs.clock(queue))
  local depths = {
    ready + lapsed,
    count(queue.waiting) - ready,
    count(queue.leased) - lapsed,
    count(queue.blocked),
    count(queue.dead),
    ready > 0 and math.max(batch.now - queue.waiting:first(1)[1].score, 0) or 0,
  }
  return { depths, excess.exists(queue) }
end)
