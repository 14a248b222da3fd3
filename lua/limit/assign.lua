-- Copies assignments from D1, each as "<version> <assignment>". An older one never replaces a
-- newer one.
--
-- Reply:  the cursor to go on from; or false, when there is no more to do
-- Repeat: safe.
-- Cost:   the call, one MGET, and one SET per assignment; the last page also sets the marks.
local function take_assignment()
  return { key = take.key(), version = take.number(), text = take.text() }
end

-- One page of a restore goes from one cursor to the next. The last page ends at "".
local function take_page()
  return { cursor_key = take.key(), loaded_keys = take.list(take.key), from = take.text(), to = take.text() }
end

local requests = take.list(function()
  return { page = take.optional(take_page), assignments = take.list(take_assignment) }
end)

local DAY_MS = 86400000
-- Under traffic the copy is refreshed long before it expires. Assignments outlive the marks
-- that vouch for them by more than a restore may take.
local REFRESH_MS, MARKS_MS, RESTORE_MS = 7 * DAY_MS, 30 * DAY_MS, DAY_MS
local ASSIGNMENT_MS = batch.integer(MARKS_MS + 2 * RESTORE_MS)

local stored = batch.strings()

local function write(assignments)
  for _, assignment in ipairs(assignments) do
    local key = assignment.key
    if assignment.version >= (batch.match_number(stored[key], "^(%d+) ") or 0) then
      stored[key] = batch.integer(assignment.version) .. " " .. assignment.text
      batch.call("SET", key, stored[key], "PX", ASSIGNMENT_MS)
    end
  end
end

local function restore(page, assignments)
  local cursor, from, to = page.cursor_key, page.from, page.to
  local is_fresh = true
  for _, key in ipairs(page.loaded_keys) do
    is_fresh = is_fresh and (tonumber(stored[key] or 0) or 0) > batch.now
  end
  if is_fresh then
    return false
  elseif (stored[cursor] or "") ~= from then
    -- Another isolate is further on, or Redis was wiped again.
    return stored[cursor] or ""
  end
  write(assignments)
  if to == "" then
    for _, key in ipairs(page.loaded_keys) do
      stored[key] = batch.integer(batch.now + REFRESH_MS)
      batch.call("SET", key, stored[key], "PX", batch.integer(MARKS_MS))
    end
    batch.call("DEL", cursor)
    return false
  elseif from == "" then
    batch.call("SET", cursor, to, "PX", batch.integer(RESTORE_MS))
  else
    batch.call("SET", cursor, to, "XX", "KEEPTTL")
  end
  stored[cursor] = to
  return to
end

batch.run(requests, function(request)
  if request.page then
    return restore(request.page, request.assignments)
  end
  write(request.assignments)
end)
