-- The life of a job. Its record is a field of the `state` hash, under its id:
--
--   <stage> <attempt> <token> <bytes> <at> <after> <unique> <group> <error>
--
-- `at` is when it is due or when it died, `after` is the job before it in its group, and "-" is none.
-- The hash also has "u:<unique>", the job that holds a mark, and "g:<group>", the job whose turn it is.
local jobs = {
  NONE = "-",
  WAITING = "w",
  LEASED = "l",
  -- Waiting again, but its last holder may still answer for it.
  LAPSED = "x",
  RETRIED = "r",
  BLOCKED = "b",
  DEAD = "d",
  -- A finished job is remembered this long, so that no resend or restore on its way brings it back.
  REMEMBER_MS = 120000,
  -- Keeps a call short, and its reply quick to send.
  MAX_REPLY_BYTES = 2000000,
  BYTES_PER_JOB = 500,
}

do
  local NONE = jobs.NONE
  local HOME = { w = "waiting", x = "waiting", r = "waiting", l = "leased", b = "blocked", d = "dead" }
  local MAX_REAPED = 1000
  local TRIM_EVERY_MS = 10000
  -- A durable queue's marks wait for cron to check them against D1, within these bounds.
  local MAX_MARKS, MAX_MARK_MS = 100000, 86400000

  -- A new job, as its producer describes it.
  function jobs.take()
    local job = {
      payload = take.text(),
      at = take.number(),
      unique = take.optional(take.text) or NONE,
      group = take.optional(take.text) or NONE,
    }
    job.attempt, job.token, job.bytes, job.after, job.error = 0, NONE, #job.payload, "0", "null"
    return job
  end

  -- Nil for a record that is missing or corrupt.
  function jobs.get(queue, id)
    local stage, attempt, token, bytes, at, after, unique, group, cause =
      string.match(queue.state:get(id) or "", "^([wxrlbd]) (%d+) (%S+) (%d+) (%d+) (%d+) (%S+) (%S+) (.*)$")
    return stage
      and {
        id = id,
        stage = stage,
        attempt = tonumber(attempt),
        token = token,
        bytes = tonumber(bytes),
        at = tonumber(at),
        after = after,
        unique = unique,
        group = group,
        error = cause,
      }
  end

  local function resize(queue, by)
    queue.state:set("size", math.max(queue.state:number("size") + by, 0))
  end

  -- Takes out a job that is damaged. A durable queue then checks all its jobs against D1 again.
  function jobs.discard(queue, id, home, member)
    home:set(member or id, false)
    queue.state:set(id, false)
    queue.payloads:set(id, false)
    queue.state:set("cursor", 0)
    resize(queue, -1)
  end

  -- The jobs with these ids, which were found in the collection `home`.
  function jobs.get_all(queue, ids, home)
    local found = {}
    for _, id in ipairs(ids) do
      queue.state:want(id)
    end
    for _, id in ipairs(ids) do
      local job = jobs.get(queue, id)
      if not job then
        jobs.discard(queue, id, home)
      elseif queue[HOME[job.stage]] == home then
        found[#found + 1] = job
      else
        home:set(id, false)
      end
    end
    return found
  end

  local function place(queue, job, score)
    local member = job.stage == jobs.BLOCKED and job.group .. job.id or job.id
    queue[HOME[job.stage]]:set(member, score)
    -- Cron looks at this queue again on its next run.
    queue.state:set("quiet_until", 0)
  end

  function jobs.move(queue, job, stage, score)
    if job.stage then
      place(queue, job, false)
    end
    job.stage = stage
    place(queue, job, score)
    local at = batch.integer(job.at)
    local fields = { stage, job.attempt, job.token, job.bytes, at, job.after, job.unique, job.group, job.error }
    queue.state:set(job.id, table.concat(fields, " "))
  end

  -- Tells D1 of a change.
  function jobs.report(queue, change, job)
    if queue.is_durable then
      queue.changes[#queue.changes + 1] = { change, tonumber(job.id), job.attempt, job.at, job.error }
    end
  end

  -- A mark's score is the time in microseconds plus the attempt that finished the job; 0 for a death.
  function jobs.finishing_attempt(queue, id)
    local attempt = queue.finished:number(id) % 1000
    return attempt > 0 and attempt or nil
  end

  local function mark(queue, job, attempt)
    queue.finished:set(job.id, batch.now * 1000 + attempt)
    queue.has_new_marks = true
  end

  -- The time up to which jobs are due. A slow clock still sees a job that a fast one has just added.
  function jobs.clock(queue)
    return math.max(batch.now, queue.state:number("clock"))
  end

  -- Has what `jobs.add` and the ends of a job will read fetched in bulk.
  function jobs.want_related(queue, job)
    queue.state:want(job.group ~= NONE and "g:" .. job.group)
    queue.state:want(job.unique ~= NONE and not queue.is_durable and "u:" .. job.unique)
    if job.after ~= "0" then
      queue.state:want(job.after)
      queue.finished:want(job.after)
    end
  end

  -- Whether the job before it in its group is in D1 and has yet to reach Redis.
  local function is_early(queue, job)
    return tonumber(job.after) > queue.state:number("cursor")
      and not queue.state:get(job.after)
      and not queue.finished:get(job.after)
  end

  local function give_turn(queue, job)
    queue.state:set("g:" .. job.group, job.id)
    jobs.move(queue, job, jobs.WAITING, job.at)
  end

  -- Puts a job in line: behind its group, or among those that wait to be claimed.
  function jobs.line_up(queue, job)
    if job.group == NONE then
      return jobs.move(queue, job, jobs.WAITING, job.at)
    end
    local turn = queue.state:get("g:" .. job.group)
    if turn == job.id or not (turn or is_early(queue, job)) then
      return give_turn(queue, job)
    end
    queue.state:set("g:" .. job.group, turn or NONE)
    queue.groups_to_wake[job.group] = true
    jobs.move(queue, job, jobs.BLOCKED, 0)
  end

  function jobs.add(queue, job, is_dead)
    queue.payloads:set(job.id, job.payload)
    resize(queue, 1)
    if is_dead then
      return jobs.move(queue, job, jobs.DEAD, job.id)
    end
    if job.at == 0 then
      job.at = math.floor(tonumber(job.id) / 1000)
      queue.state:set("clock", math.max(job.at, queue.state:number("clock")))
    end
    jobs.line_up(queue, job)
  end

  function jobs.drop_unique_mark(queue, job)
    if job.unique ~= NONE and not queue.is_durable and queue.state:get("u:" .. job.unique) == job.id then
      queue.state:set("u:" .. job.unique, false)
    end
  end

  local function let_others_in(queue, job)
    jobs.drop_unique_mark(queue, job)
    if job.group ~= NONE and queue.state:get("g:" .. job.group) == job.id then
      queue.state:set("g:" .. job.group, NONE)
      queue.groups_to_wake[job.group] = true
    end
  end

  function jobs.finish(queue, job)
    place(queue, job, false)
    queue.state:set(job.id, false)
    queue.payloads:set(job.id, false)
    resize(queue, -1)
    let_others_in(queue, job)
    mark(queue, job, math.max(job.attempt % 1000, 1))
    jobs.report(queue, "finished", { id = job.id })
  end

  function jobs.bury(queue, job, cause)
    job.at, job.error = batch.now, cause
    jobs.move(queue, job, jobs.DEAD, job.id)
    let_others_in(queue, job)
    mark(queue, job, 0)
    jobs.report(queue, "dead", job)
  end

  -- Gives the turn to the first job of each group that may have none running.
  function jobs.wake_groups(queue)
    local groups, heads = queue.groups_to_wake, {}
    queue.groups_to_wake = {}
    for group in pairs(groups) do
      queue.state:want(queue.state:get("g:" .. group))
    end
    for group in pairs(groups) do
      local turn = queue.state:get("g:" .. group) or NONE
      if turn == NONE or not queue.state:get(turn) then
        -- Members are the group and then digits, and ":" sorts after every digit.
        local first = queue.blocked:call("ZRANGEBYLEX", "[" .. group, "(" .. group .. ":", "LIMIT", "0", "1")[1]
        heads[group] = first and string.sub(first, #group + 1) or false
        queue.state:want(heads[group])
      end
    end
    for _, id in pairs(heads) do
      local job = id and jobs.get(queue, id)
      if job then
        jobs.want_related(queue, job)
      end
    end
    for group, id in pairs(heads) do
      local job = id and jobs.get(queue, id)
      if not id then
        queue.state:set("g:" .. group, false)
      elseif not job then
        jobs.discard(queue, id, queue.blocked, group .. id)
      elseif not is_early(queue, job) then
        give_turn(queue, job)
      end
    end
  end

  -- Takes back the jobs whose leases have ended. They keep their place in line.
  function jobs.reap(queue)
    local lapsed = jobs.get_all(queue, queue.leased:range("-inf", batch.integer(batch.now), MAX_REAPED), queue.leased)
    for _, job in ipairs(lapsed) do
      jobs.want_related(queue, job)
    end
    for _, job in ipairs(lapsed) do
      if job.attempt >= queue.max_attempts then
        job.token = NONE
        jobs.bury(queue, job, '"the lease ended with no answer"')
      else
        jobs.move(queue, job, jobs.LAPSED, job.at)
      end
    end
    jobs.wake_groups(queue)
  end

  local function trim_marks(queue)
    queue.state:set("trimmed_at", batch.now)
    if queue.is_durable then
      queue.finished:call("ZREMRANGEBYRANK", "0", batch.integer(-MAX_MARKS - 1))
    else
      queue.finished:call("ZREMRANGEBYSCORE", "-inf", batch.integer((batch.now - jobs.REMEMBER_MS) * 1000))
    end
    queue.finished:call("PEXPIRE", batch.integer(queue.is_durable and MAX_MARK_MS or jobs.REMEMBER_MS))
  end

  function jobs.run(requests, handle, read_ahead)
    store.run(requests, handle, function(queue)
      jobs.wake_groups(queue)
      if queue.has_new_marks and batch.now >= queue.state:number("trimmed_at") + TRIM_EVERY_MS then
        trim_marks(queue)
      end
    end, read_ahead)
  end
end
