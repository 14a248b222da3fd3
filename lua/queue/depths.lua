-- Counts a queue's jobs by stage, once the leases that have ended are taken back.
--
-- Reply:  {ready, delayed, leased, blocked, dead, age in ms of the oldest that is ready}
-- Repeat: safe.
-- Cost:   8 commands; 1 if the queue is empty.
local requests = take.list(function()
  return { queue = store.take_queue() }
end)

jobs.run(requests, function(queue)
  if queue.state:number("size") == 0 then
    return { 0, 0, 0, 0, 0, 0 }
  end
  jobs.reap(queue)
  local ready = queue.waiting:call("ZCOUNT", "-inf", batch.integer(jobs.clock(queue)))
  return {
    ready,
    queue.waiting:call("ZCARD") - ready,
    queue.leased:call("ZCARD"),
    queue.blocked:call("ZCARD"),
    queue.dead:call("ZCARD"),
    ready > 0 and math.max(batch.now - queue.waiting:lowest_score(), 0) or 0,
  }
end)
