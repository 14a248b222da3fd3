-- Adds jobs that D1 has recorded, unless Redis has them or has seen them finish.
--
-- Redis has been given every job up to the queue's cursor. Cron sends the jobs that follow it, and
-- moves it; a new job moves nothing. A wipe takes the cursor too, so cron then starts over.
--
-- Reply:  {jobs added, cursor}
-- Repeat: safe.
-- Cost:   5 commands for the call; a few more with groups, and 1 per group that was stalled.
local function take_job()
  local job = jobs.take()
  job.id = take.text()
  job.after = take.text()
  job.attempt = take.number()
  job.error = take.text()
  return job
end

local requests = take.list(function()
  return { queue = store.take_queue(), from = take.number(), through = take.number(), jobs = take.list(take_job) }
end)

local function read_ahead(queue, request)
  for _, job in ipairs(request.jobs) do
    queue.state:want(job.id)
    queue.finished:want(job.id)
    jobs.want_related(queue, job)
  end
end

jobs.run(requests, function(queue, request)
  local from, through = request.from, request.through
  local cursor, added = queue.state:number("cursor"), 0
  for _, job in ipairs(request.jobs) do
    if not jobs.get(queue, job.id) and not jobs.finishing_attempt(queue, job.id) then
      -- D1 counts attempts only for a dead letter.
      jobs.add(queue, job, job.attempt > 0)
      added = added + 1
    end
    if job.group ~= jobs.NONE and queue.state:get("g:" .. job.group) == jobs.NONE then
      queue.groups_to_wake[job.group] = true
    end
  end
  if from <= cursor and cursor < through then
    cursor = through
    queue.state:set("cursor", cursor)
  end
  return { added, cursor }
end, read_ahead)
