-- Undoes a claim whose jobs Weir did not hand to a worker, and gives their attempts back.
--
-- Reply:  how many attempts were given back
-- Repeat: safe. If the claim has yet to arrive, it will lease nothing.
-- Cost:   about 6 commands.
local requests = take.list(function()
  return { queue = store.take_queue(), id = repeats.take() }
end)

local function give_back(queue, job, token)
  if job.stage == jobs.DEAD and job.error == jobs.LAPSE_ERROR then
    jobs.revive(queue, job, job.attempt - 1)
  elseif job.stage == jobs.DEAD or job.stage == jobs.BLOCKED or job.attempt == 0 then
    return false
  elseif job.token == token then
    job.attempt, job.token = job.attempt - 1, jobs.NONE
    jobs.move(queue, job, jobs.WAITING, job.at)
  else
    -- Its lease has ended meanwhile, and another claim has had it.
    job.attempt = job.attempt - 1
    jobs.move(queue, job, job.stage, tonumber(queue[job.stage.set]:get(job.id) or "") or job.at)
  end
  return true
end

jobs.run(requests, function(queue, request)
  local ids, count = repeats.words(queue.repeats:find(request.id) or ""), 0
  queue.repeats:remember(request.id, "")
  for _, id in ipairs(ids) do
    queue.state:want(id)
  end
  for _, id in ipairs(ids) do
    local job = jobs.get(queue, id)
    if job and give_back(queue, job, request.id.name) then
      count = count + 1
    end
  end
  return count
end)
