-- Opens a queue's keys, runs a script's requests on them, and commits the result as one step.
-- docs/internals/formats-queues.md describes the keys and the counters.
local store = {
  -- What Redis needs for a job beside its payload: its record, and its place in a sorted set.
  BYTES_PER_JOB = 350,
}

do
  local SORTED_SETS = { "waiting", "leased", "blocked", "dead", "finished" }
  local JOB_COLLECTIONS = { "payloads", "waiting", "leased", "blocked", "dead", "state" }
  -- stylua: ignore
  local COUNTERS = {
    "size", "bytes", "clock", "last_id", "due_at", "lapse_at", "quiet_until", "inline", "reserved",
    "cursor", "excess_after", "excess_due_after", "excess_last",
  }
  local SMALL_RESERVE, LARGE_RESERVE = 262144, 4194304
  local BYTES_PER_MARK, FEWEST_MARKS = 100, 2000
  -- A durable queue's marks wait for cron to check them against D1.
  local MARK_LIFE_MS, DURABLE_MARK_LIFE_MS = "120000", "86400000"

  -- Every request starts with its queue.
  function store.take_queue()
    return {
      keys = take.list(take.key),
      repeat_keys = take.list(take.key),
      reserve_key = take.key(),
      max_attempts = take.number(),
      max_bytes = take.number(),
      is_durable = take.flag(),
      is_unique_until_start = take.flag(),
    }
  end

  function store.used_bytes(queue)
    return queue.counters.bytes + queue.counters.size * store.BYTES_PER_JOB
  end

  -- A short queue is "inline": all its jobs are in the journal, so no other key need be read.
  local function set_inline(queue, is_inline)
    queue.is_inline = is_inline
    for _, name in ipairs(JOB_COLLECTIONS) do
      queue[name].is_only_in_journal = is_inline
    end
  end

  -- A full Redis takes only reads and deletes, yet a job cannot leave without a write. So each
  -- queue keeps a key of padding, which it deletes for as long as it needs the room.
  local function write_reserve(queue, bytes)
    batch.call("SETRANGE", queue.reserve_key, batch.integer(bytes - 1), " ")
    batch.call("HSET", queue.state.key, "reserved", batch.integer(bytes))
    queue.counters.reserved, queue.journal.saved.reserved = bytes, bytes
  end

  local function delete_reserve(queue)
    batch.call("HDEL", queue.state.key, "reserved")
    batch.call("DEL", queue.reserve_key)
  end

  -- The last enqueue may take Redis past its limit by its jobs' records, and leases need room too.
  local function reserve_needed(queue)
    local bytes, least = SMALL_RESERVE, queue.counters.bytes * 4 + queue.counters.size * store.BYTES_PER_JOB
    while bytes < math.min(least, LARGE_RESERVE, queue.max_bytes / 8) do
      bytes = bytes * 2
    end
    return bytes
  end

  -- If the reserve does not fit, the new jobs are refused. An empty queue then has no use for it.
  local function grow_reserve(queue)
    local ok, cause = pcall(write_reserve, queue, reserve_needed(queue))
    if not ok and queue.journal.saved.size == 0 then
      delete_reserve(queue)
    end
    if not ok then
      error(cause, 0)
    end
  end

  -- New jobs get no such help, so they never take the room that the others need to leave.
  local function make_room(queue)
    if queue.new_bytes > 0 or queue.has_collected then
      return false
    elseif queue.borrowed then
      -- Stock Redis counts Lua's garbage as used memory. Another engine may raise at the mere name.
      queue.has_collected = true
      return pcall(function()
        collectgarbage()
      end)
    end
    queue.borrowed = queue.counters.reserved
    delete_reserve(queue)
    queue.payloads:remove_now()
    return true
  end

  local function open(queue)
    local keys = queue.keys
    queue.journal = journal.open(keys[1])
    queue.journal:declare_counters(COUNTERS)
    queue.state, queue.counters = queue.journal.fields, queue.journal.counters
    queue.payloads = queue.journal:collection(keys[2], journal.HASH)
    for i, name in ipairs(SORTED_SETS) do
      queue[name] = queue.journal:collection(keys[2 + i], journal.SORTED)
    end
    queue.repeats = repeats.open(queue.journal, queue.repeat_keys, queue.max_bytes)
    queue.jobs, queue.groups_to_wake, queue.replies = {}, {}, {}
    queue.new_ids, queue.new_bytes, queue.freed_bytes = {}, 0, 0

    function queue.journal.make_room()
      return make_room(queue)
    end
    function queue.finished.after_write()
      local most = math.max(queue.max_bytes / 16 / BYTES_PER_MARK, FEWEST_MARKS)
      batch.call("ZREMRANGEBYRANK", queue.finished.key, "0", batch.integer(-most - 1))
      batch.call("PEXPIRE", queue.finished.key, queue.is_durable and DURABLE_MARK_LIFE_MS or MARK_LIFE_MS)
    end
    return queue
  end

  local function load(queue)
    local counters = queue.counters
    queue.journal:load()
    -- The counter holds the size, so that it is void if an older Weir has added a job since.
    set_inline(queue, counters.inline == counters.size + 1 or (counters.size == 0 and queue.journal.text == ""))
    if counters.size == 0 then
      counters.due_at, queue.journal.saved.due_at = journal.NEVER, journal.NEVER
    end
  end

  local function commit(queue, will_flush)
    local counters = queue.counters
    if queue.is_inline and counters.size == 0 then
      for _, name in ipairs(JOB_COLLECTIONS) do
        queue[name]:forget_changes()
      end
    elseif will_flush then
      set_inline(queue, false)
    end
    if queue.journal.is_changed or (will_flush and queue.journal.text ~= "") then
      counters.inline = queue.is_inline and counters.size + 1 or 0
    end
    -- Before the commit, so that no stop comes between them. A woken worker waits for this script.
    if queue.must_wake_workers then
      queue.must_wake_workers = false
      batch.call("PUBLISH", queue.state.key, "1")
    end
    queue.journal:commit()
  end

  local function commit_large_jobs(queue)
    local ok, cause = pcall(function()
      queue.payloads:write_ahead(queue.new_ids)
      commit(queue, true)
    end)
    if not ok and journal.is_redis_full(cause) then
      -- These took Redis past its limit, where they would keep the queue from draining.
      for id in pairs(queue.new_ids) do
        queue.payloads:set(id, false)
      end
      queue.payloads:remove_now()
    end
    if not ok then
      error(cause, 0)
    end
  end

  local function close(queue)
    local counters = queue.counters
    if queue.new_bytes > 0 and counters.reserved < reserve_needed(queue) then
      grow_reserve(queue)
    end
    local has_garbage = not queue.is_inline and (counters.size == 0 or queue.freed_bytes > journal.MAX_BYTES)
    local will_flush = queue.journal:is_long() or has_garbage
    if queue.new_bytes > journal.MAX_BYTES then
      commit_large_jobs(queue)
    else
      commit(queue, will_flush)
    end
    if will_flush then
      queue.journal:try_flush()
    end
    -- If there is no room for it now, the next enqueue must find some.
    if counters.size == 0 and counters.reserved > SMALL_RESERVE then
      delete_reserve(queue)
      pcall(write_reserve, queue, SMALL_RESERVE)
    elseif (queue.borrowed or 0) > 0 then
      pcall(write_reserve, queue, queue.borrowed)
    end
  end

  -- Runs a command on a whole collection, after a flush. That commits, so no change may be half made.
  function store.call(queue, collection, command, ...)
    if queue.journal:entries() > 0 then
      commit(queue, true)
      queue.journal:flush()
    end
    return batch.call(command, collection.key, ...)
  end

  -- Deletes every job. The state goes last, so that a stop halfway is noticed as damage.
  function store.clear(queue)
    for _, name in ipairs(JOB_COLLECTIONS) do
      store.call(queue, queue[name], "UNLINK")
      queue[name]:forget_changes()
    end
    queue.jobs = {}
    for name in pairs(queue.counters) do
      queue.counters[name], queue.journal.saved[name] = 0, 0
    end
  end

  -- Calls `handle(queue, request)` for each request. First, an optional `read_ahead(queue, request)`
  -- says what each will need, so that one read serves them all.
  --
  -- Reply: per request {its result, {finished ids, started ids, revived ids, deaths}}. D1 must copy
  -- those changes.
  function store.run(requests, handle, read_ahead)
    local queues = {}
    for _, request in ipairs(requests) do
      local name = request.queue.keys[1]
      queues[name] = queues[name] or open(request.queue)
      request.queue = queues[name]
      if read_ahead then
        read_ahead(request.queue, request)
      end
    end
    local function run(queue, request)
      if not queue.journal.text then
        load(queue)
      end
      return handle(queue, request)
    end
    batch.run(requests, function(request)
      local queue = request.queue
      if queue.failure then
        error(queue.failure, 0)
      end
      local changes = { finished = {}, started = {}, revived = {}, deaths = {} }
      queue.changes = changes
      local ok, result = pcall(run, queue, request)
      if not ok then
        -- Half a change must not be committed, so the queue's other requests fail with this one.
        queue.failure = result
        for _, reply in ipairs(queue.replies) do
          reply[1], reply[2] = "!error", "another operation on the queue failed"
        end
        error(result, 0)
      end
      local reply = { result, { changes.finished, changes.started, changes.revived, changes.deaths } }
      table.insert(queue.replies, reply)
      return reply
    end, function()
      for _, queue in pairs(queues) do
        if not queue.failure then
          close(queue)
        end
      end
    end)
  end
end
