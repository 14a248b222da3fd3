-- Lists, redrives or deletes dead letters: those named, or else a page of them in order of id.
--
-- Reply:  "list"               {{{id, attempts, died_at, error, payload}, ...}, whether more follow}
--         "redrive", "delete"  {how many, how many dead letters are left}
-- Repeat: a list is safe. A second redrive or delete would take the next page.
-- Cost:   about 6 commands for a list; else 12, and 1 per group that is redriven.
local requests = take.list(function()
  return {
    queue = store.take_queue(),
    action = take.text(),
    after = take.number(),
    limit = take.number(),
    max_bytes = take.number(),
    ids = take.list(take.text),
  }
end)

local function list(queue, letters, has_more, max_bytes)
  local bytes_left, page = max_bytes, {}
  for i, job in ipairs(letters) do
    bytes_left = bytes_left - job.bytes - #job.error - store.BYTES_PER_JOB
    if bytes_left < 0 then
      has_more = true
      break
    end
    queue.payloads:want(job.id)
    page[i] = job
  end
  for i, job in ipairs(page) do
    page[i] = { tonumber(job.id), job.attempt, job.at, job.error, queue.payloads:get(job.id) or "" }
  end
  return { page, has_more }
end

local function named(queue, ids, action)
  local letters, seen = {}, {}
  for _, id in ipairs(ids) do
    queue.state:want(id)
    queue.finished:want(id)
  end
  for _, id in ipairs(ids) do
    local job = jobs.get(queue, id)
    if job and job.stage == jobs.DEAD then
      letters[#letters + 1] = not seen[id] and job or nil
      seen[id] = true
    elseif job and action == "redrive" then
      -- An earlier try may have changed Redis and then failed to tell D1.
      jobs.report(queue, "revived", id)
    elseif not job and jobs.finishing_attempt(queue, id) then
      jobs.report(queue, "finished", id)
    end
  end
  return letters
end

jobs.run(requests, function(queue, request)
  local action, limit = request.action, request.limit
  jobs.reap(queue)
  local letters, has_more = named(queue, request.ids, action), false
  if limit > 0 then
    local entries = queue.dead:first(limit + 1, request.after + 1)
    has_more = #entries > limit
    entries[limit + 1] = nil
    letters = jobs.get_all(queue, entries, queue.dead)
  end
  if action == "list" then
    return list(queue, letters, has_more, request.max_bytes)
  end
  for _, job in ipairs(letters) do
    jobs.want_related(queue, job)
  end
  for _, job in ipairs(letters) do
    if action == "redrive" then
      jobs.revive(queue, job, 0)
    else
      jobs.finish(queue, job, job.attempt)
    end
  end
  jobs.wake_groups(queue)
  return { #letters, store.call(queue, queue.dead, "ZCARD") }
end)
