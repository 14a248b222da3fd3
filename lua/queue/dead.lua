-- Lists, redrives or deletes dead letters: those named, or else a page of them in order of id.
--
-- Reply:  "list"               {{{id, attempts, died_at, error, payload}, ...}, whether more follow}
--         "redrive", "delete"  {how many, how many dead letters are left}
-- Repeat: a list is safe. A second redrive or delete would take the next page.
-- Cost:   about 10 commands, and 1 per group that is redriven.
local requests = take.list(function()
  return {
    queue = store.take_queue(),
    action = take.text(),
    after = take.text(),
    limit = take.number(),
    ids = take.list(take.text),
  }
end)

local function list(queue, letters, has_more)
  local bytes_left, page = jobs.MAX_REPLY_BYTES, {}
  for i, job in ipairs(letters) do
    bytes_left = bytes_left - job.bytes - jobs.BYTES_PER_JOB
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

local function redrive(queue, job)
  job.attempt, job.token, job.at, job.error = 0, jobs.NONE, batch.now, "null"
  job.after, job.unique = "0", jobs.NONE
  queue.finished:set(job.id, false)
  -- That may have been the last mark, and the key's expiry goes with it.
  queue.state:set("trimmed_at", 0)
  jobs.line_up(queue, job)
  jobs.report(queue, "revived", { id = job.id })
end

local function named(queue, ids)
  local letters, seen = {}, {}
  for _, id in ipairs(ids) do
    queue.state:want(id)
  end
  for _, id in ipairs(ids) do
    local job = jobs.get(queue, id)
    if job and job.stage == jobs.DEAD and not seen[id] then
      letters[#letters + 1], seen[id] = job, true
    end
  end
  return letters
end

jobs.run(requests, function(queue, request)
  local action, after, limit = request.action, request.after, request.limit
  jobs.reap(queue)
  local letters, has_more = named(queue, request.ids), false
  if #request.ids == 0 then
    local ids = queue.dead:range("(" .. after, "+inf", limit + 1)
    has_more, ids[limit + 1] = #ids > limit, nil
    letters = jobs.get_all(queue, ids, queue.dead)
  end
  if action == "list" then
    return list(queue, letters, has_more)
  end
  for _, job in ipairs(letters) do
    jobs.want_related(queue, job)
  end
  for _, job in ipairs(letters) do
    (action == "redrive" and redrive or jobs.finish)(queue, job)
  end
  return { #letters, queue.dead:call("ZCARD") }
end)
