-- Applies what workers say of their jobs: "ack", "retry", "bury" or "extend". Weir itself says
-- "release" of a job that it could not hand over, which gives the attempt back.
--
-- Reply:  per receipt "done" | "retrying" | "dead" | "extended" | "superseded"
-- Repeat: safe; a receipt that is sent again gets the same word.
-- Cost:   3 commands, and 1 per group whose job ends. A flush takes about 7 more.
local function take_verdict()
  return {
    action = take.text(),
    id = take.text(),
    attempt = take.number(),
    token = take.text(),
    span_ms = take.number(),
    error = take.text(),
  }
end

local requests = take.list(function()
  return { queue = store.take_queue(), verdicts = take.list(take_verdict) }
end)

local function settle(queue, verdict)
  local action, id = verdict.action, verdict.id
  local job = jobs.get(queue, id)
  if not job then
    if action ~= "ack" or jobs.finishing_attempt(queue, id) ~= verdict.attempt then
      return "superseded"
    end
    jobs.report(queue, "finished", id)
    return "done"
  end
  if job.token ~= verdict.token then
    return "superseded"
  end

  local has_failed = action == "retry" or action == "bury"
  if job.stage == jobs.RETRIED then
    return has_failed and "retrying" or "superseded"
  elseif job.stage == jobs.DEAD then
    jobs.report_death(queue, job)
    return has_failed and "dead" or "superseded"
  elseif action == "ack" then
    jobs.finish(queue, job, verdict.attempt)
    return "done"
  elseif action == "release" then
    job.attempt, job.token = math.max(job.attempt - 1, 0), jobs.NONE
    jobs.move(queue, job, jobs.WAITING, batch.now + verdict.span_ms)
    return "retrying"
  elseif action == "extend" then
    jobs.move(queue, job, jobs.LEASED, batch.now + verdict.span_ms)
    return "extended"
  elseif action == "bury" or job.attempt >= queue.max_attempts then
    jobs.bury(queue, job, verdict.error)
    return "dead"
  end
  job.at = batch.now + verdict.span_ms
  jobs.move(queue, job, jobs.RETRIED, job.at)
  return "retrying"
end

local function read_ahead(queue, request)
  for _, verdict in ipairs(request.verdicts) do
    queue.state:want(verdict.id)
    queue.finished:want(verdict.id)
  end
end

jobs.run(requests, function(queue, request)
  for _, verdict in ipairs(request.verdicts) do
    local job = jobs.get(queue, verdict.id)
    if job then
      jobs.want_related(queue, job)
    end
  end
  local outcomes = {}
  for _, verdict in ipairs(request.verdicts) do
    outcomes[#outcomes + 1] = settle(queue, verdict)
  end
  return outcomes
end, read_ahead)
