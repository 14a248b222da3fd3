-- Copies assignments and the ban list from D1, each as "<version> <text>". An older one never
-- replaces a newer one.
--
-- Reply:  the cursor to go on from; or false, when there is no more to do
-- Repeat: safe.
-- Cost:   the call, one MGET, and one SET per key; the last page also sets the marks.
local function take_copy()
  return { keys = take.list(take.key), version = take.number(), text = take.text() }
end

-- One page of a restore goes from one cursor to the next. The last page ends at "".
local function take_page()
  return { cursor_key = take.key(), mark_keys = take.list(take.key), from = take.text(), to = take.text() }
end

local requests = take.list(function()
  return { page = take.optional(take_page), copies = take.list(take_copy) }
end)

local DAY_MS = 86400000
-- Under traffic everything is copied again long before it expires. Copies outlive the marks
-- that vouch for them by more than a restore may take.
local REFRESH_MS, MARKS_MS, RESTORE_MS = 7 * DAY_MS, 30 * DAY_MS, DAY_MS
local COPY_MS = batch.integer(MARKS_MS + 2 * RESTORE_MS)

local stored = batch.strings()

local function write(copies)
  for _, copy in ipairs(copies) do
    for _, key in ipairs(copy.keys) do
      if copy.version >= (batch.match_number(stored[key], "^(%d+) ") or 0) then
        stored[key] = batch.integer(copy.version) .. " " .. copy.text
        batch.call("SET", key, stored[key], "PX", COPY_MS)
      end
    end
  end
end

local function restore(page, copies)
  local cursor, from, to = page.cursor_key, page.from, page.to
  local is_fresh = true
  for _, key in ipairs(page.mark_keys) do
    is_fresh = is_fresh and (tonumber(stored[key] or 0) or 0) > batch.now
  end
  if is_fresh then
    return false
  elseif (stored[cursor] or "") ~= from then
    -- Another isolate is further on, or Redis was wiped again.
    return stored[cursor] or ""
  end
  write(copies)
  if to == "" then
    for _, key in ipairs(page.mark_keys) do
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
    return restore(request.page, request.copies)
  end
  write(request.copies)
end)
