-- Cron's check of a queue. It takes back ended leases. A durable queue that has lost a key is
-- emptied, so that it is restored whole. It also reports how jobs ended, in case their own requests
-- failed to tell D1.
--
-- Reply:  {cursor, the id at which a restore must stop for lack of room, which jobs to fetch from D1,
--          whether a job is ready to push, the reported ids that may be forgotten once D1 has them}
-- Repeat: safe.
-- Cost:   about 5 commands. The look for a lost key takes 5 more and a flush.
local requests = take.list(function()
  return {
    queue = store.take_queue(),
    is_pushed = take.flag(),
    is_forced = take.flag(),
    to_forget = take.list(take.text),
  }
end)

local MAX_REPORTED = 500
-- How often it looks for a lost key, and so the longest that a queue goes without a check.
local VERIFY_EVERY_MS = 900000
-- How soon marks are reported again, and forgotten, if nothing else happens.
local REPORT_AGAIN_MS = 300000
-- No resend or restore that is on its way takes longer than this.
local REMEMBER_MS = 120000
-- A search of the excess for jobs that have fallen due reads many of D1's rows.
local SEARCH_EVERY_MS = 600000

local forget_below = (batch.now - REMEMBER_MS) * 1000

local function forget(queue, ids)
  for _, id in ipairs(ids) do
    queue.finished:want(id)
  end
  for _, id in ipairs(ids) do
    if (tonumber(queue.finished:get(id) or "") or 0) < forget_below then
      queue.finished:set(id, false)
    end
  end
end

local function is_whole(queue)
  local size, placed = queue.counters.size, 0
  for _, set in ipairs({ queue.waiting, queue.leased, queue.blocked, queue.dead }) do
    placed = placed + store.call(queue, set, "ZCARD")
  end
  return placed == size and store.call(queue, queue.payloads, "HLEN") == size
end

local function report_marks(queue)
  local marks, old = queue.finished:first(MAX_REPORTED), {}
  for _, mark in ipairs(marks) do
    queue.state:want(mark.score % 1000 == 0 and mark.name)
  end
  for _, mark in ipairs(marks) do
    local job = mark.score % 1000 == 0 and jobs.get(queue, mark.name)
    if mark.score % 1000 > 0 then
      jobs.report(queue, "finished", mark.name)
    elseif job and job.stage == jobs.DEAD then
      jobs.report_death(queue, job)
    elseif job then
      jobs.report(queue, "revived", job.id)
    end
    if mark.score < forget_below then
      table.insert(old, tonumber(mark.name))
    end
  end
  return old, #marks
end

local function read_ahead(queue)
  queue.journal:declare_counters({ "searched_at", "verified_at" })
end

jobs.run(requests, function(queue, request)
  local counters, next_lapse = queue.counters, jobs.reap(queue)
  local old, mark_count, quiet_until = {}, 0, batch.now + VERIFY_EVERY_MS
  if queue.is_durable then
    forget(queue, request.to_forget)
    if request.is_forced or counters.cursor == 0 or batch.now >= counters.verified_at + VERIFY_EVERY_MS then
      if not is_whole(queue) then
        store.clear(queue)
      end
      counters.verified_at = batch.now
    end
    old, mark_count = report_marks(queue)
    quiet_until =
      math.min(counters.verified_at + VERIFY_EVERY_MS, mark_count > 0 and batch.now + REPORT_AGAIN_MS or quiet_until)
    -- Cron comes only when D1 has jobs, so an empty queue that finished none has missed some.
    if mark_count == 0 and counters.size == 0 then
      counters.cursor = 0
    end
    if excess.exists(queue) and batch.now >= counters.searched_at + SEARCH_EVERY_MS then
      counters.searched_at, counters.excess_due_after = batch.now, counters.excess_after
    end
  end

  local first = (request.is_pushed or excess.exists(queue)) and queue.waiting:first(1)[1]
  local next_due = first and first.score or journal.NEVER
  local is_ready = next_due <= jobs.clock(queue)
  local has_more = is_ready or mark_count == MAX_REPORTED or excess.exists(queue)
  counters.quiet_until = has_more and 0 or math.min(quiet_until, next_due, next_lapse)
  -- Up to the excess, a restore still looks for jobs whose own copy never arrived.
  local restore_until = excess.exists(queue) and not excess.has_room(queue) and counters.excess_after
  return { counters.cursor, restore_until, excess.to_fetch(queue, is_ready), is_ready and request.is_pushed, old }
end, read_ahead)
