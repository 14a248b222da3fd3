-- A queue's keys, read in bulk and written once per call, since every command is billed.
local store = {}

do
  -- Payloads come first: if Redis has no room for them, nothing else has changed.
  local COLLECTIONS = { "payloads", "state", "waiting", "leased", "blocked", "dead", "finished" }
  local COUNTERS = { "size", "clock", "last_id", "cursor", "quiet_until", "claimed_at", "trimmed_at" }

  local Collection = hashes.Collection

  function Collection:number(name)
    return tonumber(self:get(name) or "") or 0
  end

  -- Additions go before removals, so that a failure halfway repeats a job and does not lose it.
  local function flush(queue)
    local removals = {}
    for i, name in ipairs(COLLECTIONS) do
      removals[i] = queue[name]:write()
    end
    for i, name in ipairs(COLLECTIONS) do
      batch.call_sliced(queue[name].kind.remove, queue[name].key, removals[i])
    end
  end

  -- Runs a command on the whole collection, once it is up to date.
  function Collection:call(command, ...)
    if next(self.changed) then
      flush(self.queue)
    end
    return batch.call(command, self.key, ...)
  end

  -- Up to `limit` members, lowest score first.
  function Collection:range(min, max, limit)
    return self:call("ZRANGEBYSCORE", min, max, "LIMIT", "0", batch.integer(limit))
  end

  function Collection:lowest_score()
    return tonumber(self:call("ZRANGE", "0", "0", "WITHSCORES")[2] or "")
  end

  -- Every request starts with its queue.
  function store.take_queue()
    return {
      keys = take.list(take.key),
      max_attempts = take.number(),
      is_durable = take.flag(),
      is_unique_until_start = take.flag(),
    }
  end

  local function open(settings)
    local queue = {
      max_attempts = settings.max_attempts,
      is_durable = settings.is_durable,
      is_unique_until_start = settings.is_unique_until_start,
      groups_to_wake = {},
      -- Functions that must not run unless the changes were written.
      once_written = {},
      replies = {},
    }
    for i, name in ipairs(COLLECTIONS) do
      queue[name] = hashes.open(settings.keys[i], i <= 2 and hashes.HASH or hashes.SORTED)
      queue[name].queue = queue
    end
    for _, name in ipairs(COUNTERS) do
      queue.state:want(name)
    end
    return queue
  end

  -- Deletes all but the finished jobs' marks.
  function store.clear(queue)
    for _, name in ipairs(COLLECTIONS) do
      if name ~= "finished" then
        queue[name]:call("UNLINK")
        queue[name].values = {}
      end
    end
  end

  -- Calls `handle(queue, request)` for each request, and `finish(queue)` for each queue. First, an
  -- optional `read_ahead(queue, request)` says what each will need, so that one read serves them all.
  --
  -- Reply: per request {its result, the changes that D1 must copy}.
  function store.run(requests, handle, finish, read_ahead)
    local queues = {}
    local function queue_of(request)
      local name = request.queue.keys[1]
      queues[name] = queues[name] or open(request.queue)
      return queues[name]
    end
    for _, request in ipairs(read_ahead and requests or {}) do
      read_ahead(queue_of(request), request)
    end
    batch.run(requests, function(request)
      local queue = queue_of(request)
      queue.changes = {}
      local ok, result = pcall(handle, queue, request)
      if not ok then
        -- Half a change must not be written, so the queue's earlier operations fail with this one.
        queues[request.queue.keys[1]] = nil
        for _, reply in ipairs(queue.replies) do
          reply[1], reply[2] = "!error", "another operation on the queue failed"
        end
        error(result, 0)
      end
      queue.replies[#queue.replies + 1] = { result, queue.changes }
      return queue.replies[#queue.replies]
    end, function()
      for _, queue in pairs(queues) do
        finish(queue)
        flush(queue)
        for _, write in ipairs(queue.once_written) do
          write()
        end
      end
    end)
  end
end
