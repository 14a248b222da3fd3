-- Passes a group's turn on. A job that waits for it is in `blocked`, as its group and then its id.
do
  local NONE = jobs.NONE

  -- For each of these groups, its changes in the journal: how many, and the first member added.
  local function journalled(queue, groups)
    local changes, length = {}, 0
    for group in pairs(groups) do
      changes[group], length = { count = 0 }, #group
    end
    for member in pairs(queue.blocked.pending) do
      -- Groups are digests, so all have one length.
      local change = changes[string.sub(member, 1, length)]
      if change then
        change.count = change.count + 1
        if queue.blocked:get(member) and (not change.first or member < change.first) then
          change.first = member
        end
      end
    end
    return changes
  end

  local function first_blocked(queue, group, change)
    local first = change.first
    if not queue.is_inline then
      -- ":" sorts after every digit.
      local from, to, count = "[" .. group, "(" .. group .. ":", batch.integer(change.count + 1)
      for _, member in ipairs(batch.call("ZRANGEBYLEX", queue.blocked.key, from, to, "LIMIT", "0", count)) do
        if not queue.blocked.pending[member] and (not first or member < first) then
          first = member
        end
      end
    end
    return first and string.sub(first, #group + 1) or false
  end

  -- Gives the turn to the first job of each group that may have none running.
  function jobs.wake_groups(queue)
    local groups, idle, heads = queue.groups_to_wake, {}, {}
    if not next(groups) then
      return
    end
    queue.groups_to_wake = {}
    for group in pairs(groups) do
      local turn = queue.state:get("g:" .. group)
      queue.state:want(turn ~= NONE and turn)
    end
    for group in pairs(groups) do
      local turn = queue.state:get("g:" .. group) or NONE
      idle[group] = (turn == NONE or not queue.state:get(turn)) or nil
    end
    for group, change in pairs(next(idle) and journalled(queue, idle) or {}) do
      heads[group] = first_blocked(queue, group, change)
      queue.state:want(heads[group])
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
      elseif not jobs.is_early(queue, job) then
        jobs.give_turn(queue, job)
      end
    end
  end

  -- `store.run`, with the turns that a request frees passed on before it ends.
  function jobs.run(requests, handle, read_ahead)
    store.run(requests, function(queue, request)
      local result = handle(queue, request)
      jobs.wake_groups(queue)
      return result
    end, read_ahead)
  end
end
