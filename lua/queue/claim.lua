-- Leases the jobs that have been due longest, and counts an attempt for each.
--
-- Reply:  {{id, attempt, payload, is_grouped}, ...}
--         nil if its jobs do not fit a shared reply: nothing is leased, so send it again alone
-- Repeat: safe. A resend has the same time and token, and gets the same jobs.
-- Cost:   8 commands for all the claims on one queue; 1 if it is empty. The time does not grow with its length.
local requests = take.list(function()
  return {
    queue = store.take_queue(),
    token = take.text(),
    lease_ms = take.number(),
    max = take.number(),
    is_alone = take.flag(),
  }
end)

local MAX_LEASED_AT_ONCE = jobs.MAX_REPLY_BYTES / jobs.BYTES_PER_JOB

-- A reply that comes late costs each of its jobs an attempt, and a shared trip has little time.
local MAX_SHARED_PAYLOAD_BYTES = 400000

local is_alone = requests[1].is_alone
local wanted, bytes_left, payload_bytes = {}, jobs.MAX_REPLY_BYTES, 0
for _, request in ipairs(requests) do
  local key = request.queue.keys[1]
  wanted[key] = math.min((wanted[key] or 0) + request.max, MAX_LEASED_AT_ONCE)
end

-- Reads ahead for every claim on this queue.
local function prepare(queue)
  queue.due, queue.taken, queue.granted = {}, 0, {}
  queue.may_be_resend = queue.state:number("claimed_at") >= batch.now
  if queue.state:number("size") == 0 then
    return
  end
  jobs.reap(queue)
  local ids = queue.waiting:range("-inf", batch.integer(jobs.clock(queue)), wanted[queue.payloads.key])
  for _, job in ipairs(jobs.get_all(queue, ids, queue.waiting)) do
    bytes_left = bytes_left - job.bytes - jobs.BYTES_PER_JOB
    payload_bytes = payload_bytes + job.bytes
    if bytes_left < 0 or (payload_bytes > MAX_SHARED_PAYLOAD_BYTES and not is_alone) then
      queue.is_cut_short = true
      break
    end
    queue.due[#queue.due + 1] = job
    queue.payloads:want(job.id)
    jobs.want_related(queue, job)
  end
end

-- The jobs that this very claim leased before its reply was lost.
local function granted_before(queue, token, deadline)
  if queue.may_be_resend and not queue.granted[deadline] then
    queue.granted[deadline] =
      jobs.get_all(queue, queue.leased:range(deadline, deadline, MAX_LEASED_AT_ONCE), queue.leased)
  end
  local own = {}
  for _, job in ipairs(queue.granted[deadline] or {}) do
    if job.token == token then
      own[#own + 1] = job
      queue.payloads:want(job.id)
    end
  end
  return own
end

local function lease(queue, token, deadline, max)
  local leased = {}
  while #leased < max and queue.taken < #queue.due do
    queue.taken = queue.taken + 1
    local job = queue.due[queue.taken]
    if queue.payloads:get(job.id) then
      job.attempt, job.token = job.attempt + 1, token
      jobs.move(queue, job, jobs.LEASED, deadline)
      queue.state:set("claimed_at", math.max(batch.now, queue.state:number("claimed_at")))
      leased[#leased + 1] = job
    else
      jobs.discard(queue, job.id, queue.waiting)
    end
  end
  return leased
end

jobs.run(requests, function(queue, request)
  local token, deadline, max = request.token, batch.integer(batch.now + request.lease_ms), request.max
  if not queue.due then
    prepare(queue)
  end
  local claimed = granted_before(queue, token, deadline)
  if #claimed == 0 then
    if queue.is_cut_short and not is_alone and #queue.due - queue.taken < max then
      return false
    end
    claimed = lease(queue, token, deadline, max)
  end
  local reply = {}
  for i, job in ipairs(claimed) do
    if queue.is_unique_until_start and job.unique ~= jobs.NONE then
      jobs.drop_unique_mark(queue, job)
      jobs.report(queue, "started", { id = job.id })
    end
    reply[i] = { tonumber(job.id), job.attempt, queue.payloads:get(job.id) or "", job.group ~= jobs.NONE }
  end
  return reply
end)
