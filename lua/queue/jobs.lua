-- The life of a job. Its record is a field of the `state` hash, under its id:
--
--   <stage> <attempt> <token> <bytes> <at> <after> <unique> <group> <error>
--
-- `at` is when it is due or when it died, `after` is the job before it in its group, and "-" is none.
-- The hash also has "u:<unique>", the job that has that text, and "g:<group>", the job whose turn it is.
local jobs = {
  NONE = "-",
  -- Each stage has a letter in the record, and a sorted set that lists the job.
  WAITING = { letter = "w", set = "waiting" },
  LEASED = { letter = "l", set = "leased" },
  -- In these two the job waits again, but its last worker may still answer for it.
  LAPSED = { letter = "x", set = "waiting" },
  RETRIED = { letter = "r", set = "waiting" },
  BLOCKED = { letter = "b", set = "blocked" },
  DEAD = { letter = "d", set = "dead" },
  LAPSE_ERROR = '"the lease ended with no answer"',
}

do
  local NONE, STAGES = jobs.NONE, {}
  for _, stage in ipairs({ jobs.WAITING, jobs.LEASED, jobs.LAPSED, jobs.RETRIED, jobs.BLOCKED, jobs.DEAD }) do
    STAGES[stage.letter] = stage
  end
  local MAX_REAPED = 100

  -- A new job, as its producer describes it.
  function jobs.take()
    local payload = take.text()
    return {
      payload = payload,
      at = take.number(),
      unique = take.optional(take.text) or NONE,
      group = take.optional(take.text) or NONE,
      attempt = 0,
      token = NONE,
      bytes = #payload,
      after = "0",
      error = "null",
    }
  end

  -- Nil for a record that is missing or corrupt.
  function jobs.get(queue, id)
    local record = not queue.jobs[id] and queue.state:get(id)
    if record then
      local letter, attempt, token, bytes, at, after, unique, group, error_at =
        string.match(record, "^([wxrlbd]) (%d+) (%S+) (%d+) (%d+) (%d+) (%S+) (%S+) ()")
      queue.jobs[id] = letter
        and {
          id = id,
          stage = STAGES[letter],
          attempt = tonumber(attempt),
          token = token,
          bytes = tonumber(bytes),
          at = tonumber(at),
          after = after,
          unique = unique,
          group = group,
          error = string.sub(record, error_at),
        }
    end
    return queue.jobs[id]
  end

  local function remove(queue, id, bytes)
    local counters = queue.counters
    queue.jobs[id] = nil
    queue.state:set(id, false)
    queue.payloads:set(id, false)
    queue.freed_bytes = queue.freed_bytes + bytes
    counters.size = math.max(counters.size - 1, 0)
    counters.bytes = counters.size > 0 and math.max(counters.bytes - bytes, 0) or 0
  end

  -- Takes out a job that is damaged. A durable queue then checks all its jobs against D1 again.
  function jobs.discard(queue, id, set, member)
    set:set(member or id, false)
    remove(queue, id, queue.jobs[id] and queue.jobs[id].bytes or 0)
    queue.counters.cursor = 0
  end

  -- The jobs of these entries of a sorted set.
  function jobs.get_all(queue, entries, set)
    local found = {}
    for _, entry in ipairs(entries) do
      queue.state:want(entry.name)
    end
    for _, entry in ipairs(entries) do
      local job = jobs.get(queue, entry.name)
      if not job then
        jobs.discard(queue, entry.name, set)
      elseif queue[job.stage.set] == set then
        table.insert(found, job)
      else
        set:set(entry.name, false)
      end
    end
    return found
  end

  -- The time up to which jobs are due. A slow clock still sees a job that a fast one has just added.
  function jobs.clock(queue)
    return math.max(batch.now, queue.counters.clock)
  end

  -- Waiting workers sleep until `due_at`, so they are woken if there is work before that.
  function jobs.expect_work(queue, at)
    local counters = queue.counters
    if at < counters.due_at and counters.due_at > 0 then
      queue.must_wake_workers = queue.must_wake_workers or counters.due_at > batch.now
      counters.due_at = at > jobs.clock(queue) and at or 0
    end
  end

  local function member_of(job)
    return job.stage == jobs.BLOCKED and job.group .. job.id or job.id
  end

  function jobs.move(queue, job, stage, score)
    if job.stage then
      queue[job.stage.set]:set(member_of(job), false)
    end
    job.stage = stage
    local at = batch.integer(job.at)
    queue[stage.set]:set(member_of(job), score == job.at and at or batch.integer(score))
    local fields = { stage.letter, job.attempt, job.token, job.bytes, at, job.after, job.unique, job.group, job.error }
    queue.state:set(job.id, table.concat(fields, " "))
    if stage ~= jobs.BLOCKED and stage ~= jobs.DEAD then
      jobs.expect_work(queue, score)
    end
    if stage == jobs.LEASED then
      queue.counters.lapse_at = math.min(queue.counters.lapse_at, score)
    end
    -- Cron looks at this queue again on its next run.
    queue.counters.quiet_until = 0
  end

  -- Tells D1 that a job has "finished", "started" or been "revived".
  function jobs.report(queue, change, id)
    if queue.is_durable then
      table.insert(queue.changes[change], tonumber(id))
    end
  end

  function jobs.report_death(queue, job)
    if queue.is_durable then
      table.insert(queue.changes.deaths, { tonumber(job.id), job.attempt, job.at, job.error })
    end
  end

  -- A mark in `finished` keeps a resend or a restore from bringing a job back, and lets cron tell D1
  -- what it missed. Its score is the time in microseconds plus the attempt that finished the job.
  -- That is 0 for a job that died or was revived.
  local function mark(queue, id, attempt)
    queue.finished:set(id, batch.integer(batch.now * 1000 + attempt))
    queue.counters.quiet_until = 0
  end

  function jobs.finishing_attempt(queue, id)
    local attempt = (tonumber(queue.finished:get(id) or "") or 0) % 1000
    return attempt > 0 and attempt or nil
  end

  -- Has what a change to this job will read fetched in bulk.
  function jobs.want_related(queue, job)
    if job.group ~= NONE then
      queue.state:want("g:" .. job.group)
    end
    if job.unique ~= NONE and not queue.is_durable then
      queue.state:want("u:" .. job.unique)
    end
    if job.after ~= "0" then
      queue.state:want(job.after)
      queue.finished:want(job.after)
    end
  end

  -- Whether the job before it in its group is in D1 and has yet to reach Redis.
  function jobs.is_early(queue, job)
    return job.after ~= "0"
      and tonumber(job.after) > queue.counters.cursor
      and not queue.state:get(job.after)
      and not queue.finished:get(job.after)
  end

  function jobs.give_turn(queue, job)
    queue.state:set("g:" .. job.group, job.id)
    jobs.move(queue, job, jobs.WAITING, job.at)
  end

  -- Puts a job in line: behind its group, or among those that wait to be claimed.
  local function line_up(queue, job)
    if job.group == NONE then
      return jobs.move(queue, job, jobs.WAITING, job.at)
    end
    local turn = queue.state:get("g:" .. job.group)
    if turn == job.id or not (turn or jobs.is_early(queue, job)) then
      return jobs.give_turn(queue, job)
    elseif not turn then
      queue.state:set("g:" .. job.group, NONE)
    end
    queue.groups_to_wake[job.group] = true
    jobs.move(queue, job, jobs.BLOCKED, 0)
  end

  function jobs.add(queue, job, is_dead)
    local counters = queue.counters
    queue.jobs[job.id], queue.new_ids[job.id], queue.new_bytes = job, true, queue.new_bytes + job.bytes
    queue.payloads:set(job.id, job.payload)
    counters.size, counters.bytes = counters.size + 1, counters.bytes + job.bytes
    if is_dead then
      return jobs.move(queue, job, jobs.DEAD, tonumber(job.id))
    elseif job.at == 0 then
      job.at = math.floor(tonumber(job.id) / 1000)
      counters.clock = math.max(job.at, counters.clock)
    end
    line_up(queue, job)
  end

  -- Lets another job with the same `unique` in. For a durable queue D1 decides that.
  function jobs.free_unique(queue, job)
    if job.unique ~= NONE and not queue.is_durable and queue.state:get("u:" .. job.unique) == job.id then
      queue.state:set("u:" .. job.unique, false)
    end
  end

  local function let_others_in(queue, job)
    jobs.free_unique(queue, job)
    if job.group ~= NONE and queue.state:get("g:" .. job.group) == job.id then
      queue.state:set("g:" .. job.group, NONE)
      queue.groups_to_wake[job.group] = true
    end
  end

  function jobs.finish(queue, job, attempt)
    queue[job.stage.set]:set(member_of(job), false)
    remove(queue, job.id, job.bytes)
    let_others_in(queue, job)
    mark(queue, job.id, math.max(attempt % 1000, 1))
    jobs.report(queue, "finished", job.id)
  end

  function jobs.bury(queue, job, cause)
    job.at, job.error = batch.now, cause
    jobs.move(queue, job, jobs.DEAD, tonumber(job.id))
    let_others_in(queue, job)
    mark(queue, job.id, 0)
    jobs.report_death(queue, job)
  end

  -- Puts a dead letter back in line, with this many attempts used.
  function jobs.revive(queue, job, attempt)
    job.attempt, job.token, job.at, job.error = attempt, NONE, batch.now, "null"
    job.after, job.unique = "0", NONE
    line_up(queue, job)
    mark(queue, job.id, 0)
    jobs.report(queue, "revived", job.id)
  end

  -- Takes back the jobs whose leases have ended. They keep their place in line.
  -- Returns when the next lease ends, which has passed if there were too many for one call.
  function jobs.reap(queue)
    local leases, lapsed = queue.leased:first(1), {}
    if leases[1] and leases[1].score <= batch.now then
      leases = queue.leased:first(MAX_REAPED + 1)
    end
    for i = 1, math.min(#leases, MAX_REAPED) do
      lapsed[i] = leases[i].score <= batch.now and leases[i] or nil
    end
    local next_lease = leases[#lapsed + 1]
    queue.counters.lapse_at = next_lease and next_lease.score or journal.NEVER
    lapsed = jobs.get_all(queue, lapsed, queue.leased)
    for _, job in ipairs(lapsed) do
      jobs.want_related(queue, job)
    end
    for _, job in ipairs(lapsed) do
      if job.attempt >= queue.max_attempts then
        job.token = NONE
        jobs.bury(queue, job, jobs.LAPSE_ERROR)
      else
        jobs.move(queue, job, jobs.LAPSED, job.at)
      end
    end
    jobs.wake_groups(queue)
    return queue.counters.lapse_at
  end
end
