-- Adds jobs that D1 has recorded, unless Redis has them, has seen them finish or has no room.
--
-- Redis has been given every job up to the queue's cursor. A page of D1's jobs that starts at or
-- before the cursor moves it. A wipe takes the cursor too, so cron then starts over.
--
-- Reply:  {jobs added, whether any were left in D1, cursor}
-- Repeat: safe.
-- Cost:   4 commands, and 1 to wake workers. A flush takes about 5 more.
local function take_job()
  local job = jobs.take()
  job.id = take.text()
  job.after = take.text()
  job.attempt = take.number()
  job.error = take.text()
  return job
end

local requests = take.list(function()
  return {
    queue = store.take_queue(),
    -- These are all of D1's jobs with ids above `after`, up to `through`, or all that are due.
    after = take.number(),
    through = take.number(),
    is_due_only = take.flag(),
    -- D1 may have jobs that Redis lacks, up to this id.
    last = take.number(),
    -- Redis was too full for the jobs, so they are not sent, and are only noted.
    is_refused = take.flag(),
    jobs = take.list(take_job),
  }
end)

local function read_ahead(queue, request)
  for _, job in ipairs(request.jobs) do
    queue.state:want(job.id)
    queue.finished:want(job.id)
    jobs.want_related(queue, job)
  end
end

-- A group whose job is running does not count, since that job may fail and hold the room through its retries.
local function is_group_ready(queue, job)
  local turn = queue.state:get("g:" .. job.group)
  local head = turn and turn ~= jobs.NONE and jobs.get(queue, turn)
  return head and head.stage == jobs.WAITING and head.at <= jobs.clock(queue)
end

local function is_passed_over(queue, request, job)
  local has_predecessor = request.is_due_only and job.after ~= "0" and not queue.finished:get(job.after)
  return has_predecessor
    and store.used_bytes(queue) >= queue.max_bytes * excess.OVERDRAFT_IF_BLOCKED
    and not is_group_ready(queue, job)
end

-- Returns how many it added, and the id of the first that it left in D1.
local function add_missing(queue, request)
  local max_bytes = queue.max_bytes * (request.is_due_only and excess.OVERDRAFT or 1)
  local is_in_turn = request.is_due_only or not excess.exists(queue) or request.after <= queue.counters.excess_after
  local added = 0
  for _, job in ipairs(request.jobs) do
    local is_missing = not jobs.get(queue, job.id) and not jobs.finishing_attempt(queue, job.id)
    if is_missing and not is_passed_over(queue, request, job) then
      if not is_in_turn or store.used_bytes(queue) >= max_bytes then
        return added, tonumber(job.id)
      end
      -- D1 counts attempts only for a dead letter.
      jobs.add(queue, job, job.attempt > 0)
      added = added + 1
    end
    if job.group ~= jobs.NONE and queue.state:get("g:" .. job.group) == jobs.NONE then
      queue.groups_to_wake[job.group] = true
    end
  end
  return added, request.is_refused and request.after + 1
end

jobs.run(requests, function(queue, request)
  local counters = queue.counters
  local added, first_left = add_missing(queue, request)
  local reached = first_left and first_left - 1 or request.through
  counters.excess_due_after = math.max(counters.excess_due_after, counters.excess_after)
  for _, name in ipairs(request.is_due_only and { "excess_due_after" } or { "cursor", "excess_after" }) do
    if request.after <= counters[name] and (name == "cursor" or excess.exists(queue)) then
      counters[name] = math.max(counters[name], reached)
    end
  end
  if first_left then
    excess.add(queue, first_left, request.last)
    jobs.expect_work(queue, 0)
  end
  return { added, first_left and true or false, counters.cursor }
end, read_ahead)
