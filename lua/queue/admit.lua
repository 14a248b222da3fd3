-- Numbers and adds the jobs of a queue that is not durable: all of them, or none.
--
-- Reply:  {"accepted", {{id, is_duplicate}, ...}} | {"full", {}} | {"key_reused", {}}
--         A duplicate has the id of the job that kept it out.
-- Repeat: safe; the outcome is kept under the request's key.
-- Cost:   at most 5 commands for the call and 1 per operation; 3 more with groups or marks.
local requests = take.list(function()
  return {
    queue = store.take_queue(),
    idempotency = idempotency.take(),
    max_jobs = take.number(),
    jobs = take.list(jobs.take),
  }
end)

idempotency.load(requests)

-- An outcome is remembered as ids joined by spaces, with "=" before that of a duplicate.
local function accepted(outcome)
  local placed = {}
  for mark, id in string.gmatch(outcome, "(=?)(%d+)") do
    placed[#placed + 1] = { tonumber(id), mark == "=" }
  end
  return { "accepted", placed }
end

local function holder_of_mark(queue, job)
  local id = job.unique ~= jobs.NONE and queue.state:get("u:" .. job.unique)
  -- A mark whose job is gone keeps nothing out.
  return id and jobs.get(queue, id) and id
end

jobs.run(requests, function(queue, request)
  local earlier, is_same = idempotency.recall(request.idempotency)
  if earlier then
    return is_same and accepted(earlier) or { "key_reused", {} }
  end

  local offered = request.jobs
  for _, job in ipairs(offered) do
    jobs.want_related(queue, job)
  end
  if queue.state:number("size") + #offered > request.max_jobs then
    return { "full", {} }
  end
  for _, job in ipairs(offered) do
    queue.state:want(job.unique ~= jobs.NONE and queue.state:get("u:" .. job.unique))
  end

  local ids = {}
  for i, job in ipairs(offered) do
    local holder = holder_of_mark(queue, job)
    if holder then
      ids[i] = "=" .. holder
    else
      job.id = batch.integer(math.max(queue.state:number("last_id") + 1, batch.now * 1000))
      queue.state:set("last_id", job.id)
      if job.unique ~= jobs.NONE then
        queue.state:set("u:" .. job.unique, job.id)
      end
      jobs.add(queue, job)
      ids[i] = job.id
    end
  end
  local outcome = batch.join(ids, " ")
  table.insert(queue.once_written, idempotency.remember(request.idempotency, outcome))
  return accepted(outcome)
end)
