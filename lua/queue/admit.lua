-- Numbers and adds the jobs of a queue that is not durable: all of them, or none.
--
-- Reply:  {"accepted", outcome} | {"full", ""} | {"key_reused", ""}
--         The outcome is the ids with spaces between them. A duplicate has "=" and then the id of the
--         job that kept it out.
-- Repeat: safe; the outcome is remembered.
-- Cost:   3 commands, and 1 to wake workers. A flush takes about 7 more.
local requests = take.list(function()
  return {
    queue = store.take_queue(),
    id = repeats.take(),
    -- Absent if the caller has checked for room.
    max_jobs = take.optional(take.number),
    jobs = take.list(jobs.take),
  }
end)

local function read_ahead(queue, request)
  queue.repeats:want(request.id)
  request.bytes = 0
  for _, job in ipairs(request.jobs) do
    jobs.want_related(queue, job)
    request.bytes = request.bytes + job.bytes + store.BYTES_PER_JOB
  end
end

local function has_room(queue, request)
  return queue.counters.size + #request.jobs <= request.max_jobs
    and store.used_bytes(queue) + request.bytes <= queue.max_bytes
end

local function with_same_unique(queue, job)
  return job.unique ~= jobs.NONE and queue.state:get("u:" .. job.unique)
end

jobs.run(requests, function(queue, request)
  local earlier, is_same = queue.repeats:recall(request.id)
  if earlier then
    return is_same and { "accepted", earlier } or { "key_reused", "" }
  elseif request.max_jobs and not has_room(queue, request) then
    return { "full", "" }
  end

  for _, job in ipairs(request.jobs) do
    queue.state:want(with_same_unique(queue, job))
  end
  local counters, ids = queue.counters, {}
  local last_id = math.max(counters.last_id, batch.now * 1000 - 1)
  for i, job in ipairs(request.jobs) do
    local other = with_same_unique(queue, job)
    -- A job that is gone keeps nothing out.
    if other and queue.state:get(other) then
      ids[i] = "=" .. other
    else
      last_id = last_id + 1
      job.id = batch.integer(last_id)
      if job.unique ~= jobs.NONE then
        queue.state:set("u:" .. job.unique, job.id)
      end
      jobs.add(queue, job)
      ids[i] = job.id
    end
  end
  counters.last_id = last_id
  local outcome = batch.join(ids, " ")
  queue.repeats:remember(request.id, outcome)
  return { "accepted", outcome }
end, read_ahead)
