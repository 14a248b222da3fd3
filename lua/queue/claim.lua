-- Leases the jobs that have been due longest, and counts an attempt for each.
--
-- Reply:  {{{id, attempt, payload, is_grouped}, ...}, whether `max_bytes` cut it short,
--          when there may be more work, which jobs to fetch from D1}
--         A claim in a shared trip that would be cut short leases nothing.
-- Repeat: safe. A resend has the same token, and gets the same jobs.
-- Cost:   2 commands if the queue is empty and 3 if it is inline; else about 7 for all the claims on
--         one queue. The time does not grow with the queue's length.
local requests = take.list(function()
  return {
    queue = store.take_queue(),
    id = repeats.take(),
    lease_ms = take.number(),
    max = take.number(),
    max_bytes = take.number(),
    is_alone = take.flag(),
  }
end)

local call = { bytes_left = requests[1].max_bytes }

local function read_ahead(queue, request)
  queue.repeats:want(request.id)
  queue.wanted = (queue.wanted or 0) + request.max
end

-- Finds the jobs for every claim on this queue, and when the first of the others is due.
local function find_due(queue)
  local due = { jobs = {}, taken = 0, next_at = journal.NEVER }
  if queue.counters.size == 0 then
    return due
  end
  -- No lease ends before `lapse_at`.
  due.next_at = queue.counters.lapse_at > batch.now and queue.counters.lapse_at or jobs.reap(queue)
  local entries, clock = {}, jobs.clock(queue)
  for i, entry in ipairs(queue.waiting:first(queue.wanted + 1)) do
    if entry.score > clock or i > queue.wanted then
      due.next_at = math.min(due.next_at, entry.score > clock and entry.score or 0)
      break
    end
    entries[i] = entry
  end
  for i, job in ipairs(jobs.get_all(queue, entries, queue.waiting)) do
    call.bytes_left = call.bytes_left - job.bytes - store.BYTES_PER_JOB
    if call.bytes_left < 0 then
      due.is_cut_short, due.next_at = true, 0
      break
    end
    due.jobs[i] = job
    queue.payloads:want(job.id)
    jobs.want_related(queue, job)
  end
  return due
end

-- The jobs that this very claim leased before its reply was lost.
local function leased_before(queue, token, outcome)
  local ids, leased = repeats.words(outcome), {}
  for _, id in ipairs(ids) do
    queue.state:want(id)
    queue.payloads:want(id)
  end
  for _, id in ipairs(ids) do
    local job = jobs.get(queue, id)
    if job and job.stage == jobs.LEASED and job.token == token then
      table.insert(leased, job)
    end
  end
  return leased
end

local function lease(queue, due, request)
  local leased, ids, deadline = {}, {}, batch.now + request.lease_ms
  while #leased < request.max and due.taken < #due.jobs do
    due.taken = due.taken + 1
    local job = due.jobs[due.taken]
    if queue.payloads:get(job.id) then
      job.attempt, job.token = job.attempt + 1, request.id.name
      jobs.move(queue, job, jobs.LEASED, deadline)
      due.next_at = math.min(due.next_at, deadline)
      table.insert(leased, job)
      table.insert(ids, job.id)
    else
      jobs.discard(queue, job.id, queue.waiting)
    end
  end
  if #ids > 0 then
    queue.repeats:remember(request.id, batch.join(ids, " "))
  end
  return leased
end

jobs.run(requests, function(queue, request)
  local earlier = queue.counters.size > 0 and queue.repeats:recall(request.id)
  local claimed, is_cut_short = {}, false
  if earlier then
    claimed = leased_before(queue, request.id.name, earlier)
  else
    queue.due = queue.due or find_due(queue)
    local due = queue.due
    is_cut_short = due.is_cut_short and #due.jobs - due.taken < request.max or false
    if request.is_alone or not is_cut_short then
      claimed = lease(queue, due, request)
    end
    queue.counters.due_at = due.taken < #due.jobs and 0 or due.next_at
  end
  local reply = {}
  for i, job in ipairs(claimed) do
    if queue.is_unique_until_start and job.unique ~= jobs.NONE then
      jobs.free_unique(queue, job)
      jobs.report(queue, "started", job.id)
    end
    reply[i] = { tonumber(job.id), job.attempt, queue.payloads:get(job.id) or "", job.group ~= jobs.NONE }
  end
  local due_at = queue.counters.due_at
  return { reply, is_cut_short, due_at, excess.to_fetch(queue, due_at <= batch.now) }
end, read_ahead)
