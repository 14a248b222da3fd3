-- Cron's visit. Takes back ended leases, empties a durable queue that has lost a key so that it is
-- restored whole, and reports how jobs ended, in case their own requests failed to tell D1.
--
-- Reply:  {cursor, whether a job is ready, the reported ids that may be forgotten once D1 has them}
-- Repeat: safe.
-- Cost:   about 12 commands.
local requests = take.list(function()
  return { queue = store.take_queue(), is_pushed = take.flag(), to_forget = take.list(take.text) }
end)

local MAX_REPORTED = 2000
-- How long a queue in which nothing happens goes without a visit.
local MAX_QUIET_MS = 900000

local forget_below = (batch.now - jobs.REMEMBER_MS) * 1000

local function forget(queue, ids)
  for _, id in ipairs(ids) do
    queue.finished:want(id)
  end
  for _, id in ipairs(ids) do
    if queue.finished:number(id) < forget_below then
      queue.finished:set(id, false)
    end
  end
end

local function is_whole(queue)
  local size, placed = queue.state:number("size"), 0
  for _, home in ipairs({ queue.waiting, queue.leased, queue.blocked, queue.dead }) do
    placed = placed + home:call("ZCARD")
  end
  return placed == size and queue.payloads:call("HLEN") == size
end

local function report_endings(queue)
  local marks, old = queue.finished:call("ZRANGE", "0", batch.integer(MAX_REPORTED - 1), "WITHSCORES"), {}
  for i = 1, #marks, 2 do
    queue.state:want(marks[i])
  end
  for i = 1, #marks, 2 do
    local id, score = marks[i], tonumber(marks[i + 1])
    local job = score % 1000 == 0 and jobs.get(queue, id)
    if score % 1000 > 0 then
      jobs.report(queue, "finished", { id = id })
    elseif job and job.stage == jobs.DEAD then
      jobs.report(queue, "dead", job)
    end
    if score < forget_below then
      old[#old + 1] = tonumber(id)
    end
  end
  return old, #marks > 0
end

jobs.run(requests, function(queue, request)
  local is_pushed = request.is_pushed
  jobs.reap(queue)
  local old, has_marks = {}, false
  if queue.is_durable then
    forget(queue, request.to_forget)
    if not is_whole(queue) then
      store.clear(queue)
    end
    old, has_marks = report_endings(queue)
    -- Cron comes only when D1 has jobs, so an empty queue that finished none has missed some.
    if not has_marks and queue.state:number("size") == 0 then
      queue.state:set("cursor", 0)
    end
  end

  local never = batch.now + MAX_QUIET_MS
  local next_due = is_pushed and queue.waiting:lowest_score() or never
  local is_ready = is_pushed and next_due <= jobs.clock(queue)
  local quiet_until = math.min(never, next_due, queue.leased:lowest_score() or never)
  queue.state:set("quiet_until", (has_marks or is_ready) and 0 or quiet_until)
  return { queue.state:number("cursor"), is_ready, old }
end)
