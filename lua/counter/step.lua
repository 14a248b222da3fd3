-- One step of a read, a flush or a change. In this order, it does whichever of these it is asked:
-- settles the fields that D1 now has, folds log entries into the buffer, and reads or scans fields.
--
-- Reply:  the fields of `Stepped` in Rust. If Redis is full, it still settles, reads and scans.
-- Repeat: safe; `#folded` names the last entry folded, and a settled field is gone or born again.
-- Cost:   five commands to fold and scan, and four to settle.
local function take_row()
  return { field = take.text(), value = take.text() }
end

local requests = take.list(function()
  return {
    buffer_key = take.key(),
    marks_key = take.key(),
    log_key = take.key(),
    settle = take.optional(function()
      return { scan = take.text(), rows = take.list(take_row) }
    end),
    erase = take.list(take.text),
    entries = take.list(function()
      local position, call = take.text(), calls.take()
      call.position = position
      return call
    end),
    trim_before = take.optional(take.text),
    wanted = take.list(take.text),
    is_change = take.flag(),
    scan = take.optional(function()
      return { cursor = take.text(), count = take.number(), flushed = take.text(), max_left = take.number() }
    end),
  }
end)

-- What `entries` has gained since it was `flushed`.
local function subtract(entries, flushed)
  local had, rest = {}, {}
  for label, text in string.gmatch(flushed, "( %d+[:=])(%S+)") do
    had[label] = text
  end
  local function difference(text, earlier)
    return batch.integer((tonumber(text) or 0) - (tonumber(earlier or "") or 0))
  end
  rest[1] = " " .. difference(string.match(entries, "^ (%S*)"), string.match(flushed, "^ (%S*)") or "")
  for label, text in string.gmatch(entries, "( %d+[:=])(%S+)") do
    if text ~= had[label] then
      local is_visitors = string.sub(label, -1) == "="
      rest[#rest + 1] = label
        .. (is_visitors and string.sub(text, #(had[label] or "") + 1) or difference(text, had[label]))
    end
  end
  return batch.join(rest, "")
end

-- A field that has changed since the scan is born again without what D1 has. That is right only
-- if D1 has nothing later, so only the latest scan may do it.
local function settle(pending, flushed)
  local unchanged, is_latest = {}, pending.values["#scan"] == flushed.scan
  for _, row in ipairs(flushed.rows) do
    local value = pending.values[row.field]
    if value == row.value then
      unchanged[#unchanged + 1] = row.field
    elseif value and is_latest then
      local born, entries, changed_at, is_public = buffer.split(value)
      local flushed_born, flushed_entries = buffer.split(row.value)
      if born and born == flushed_born then
        pending:put(row.field, pending.version, subtract(entries, flushed_entries), changed_at, is_public)
      end
    end
  end
  pending:delete(unchanged)
end

local AFTER_ALL = "999999999999999-999999999"

-- The position of the log's first entry, in the form of `Position::to_sortable` in Rust.
local function first_position(log_key)
  local entry = batch.call("XRANGE", log_key, "-", "+", "COUNT", 1)[1]
  if not entry then
    return AFTER_ALL
  end
  local time, sequence = string.match(entry[1], "^(%d+)%-(%d+)$")
  return string.format("%015.0f-%09.0f", tonumber(time), tonumber(sequence))
end

-- Returns the marks to commit, and the fields of the views that were dropped.
local function fold(request, pending, names)
  local folded, known, dropped = string.match(pending.values["#folded"] or "", "^%d+%-%d+$") or "", nil, {}
  -- If nothing has been folded, Redis may have been wiped since these entries were read. D1 may have
  -- them by now, so only those that are still in the log count.
  local first = folded == "" and #request.entries > 0 and first_position(request.log_key) or ""
  for _, call in ipairs(request.entries) do
    if call.position > folded and call.position >= first then
      known = known or marks.open(request.marks_key, pending, names)
      local _, outcomes = calls.apply(call, pending, known)
      for i, add in ipairs(string.find(outcomes, "x", 1, true) and call.adds or {}) do
        dropped[#dropped + 1] = string.sub(outcomes, i, i) == "x" and add.field or nil
      end
      pending:set_state("#folded", call.position)
    end
  end
  return known, dropped
end

-- Returns the next cursor, and fields with their values.
local function scan(pending, page)
  local reply, rows, bytes = batch.call("HSCAN", pending.key, page.cursor, "COUNT", page.count), {}, 0
  for i = 1, #reply[2], 2 do
    local field, value = reply[2][i], reply[2][i + 1]
    if string.sub(field, 1, 1) ~= "#" then
      local count = #rows
      rows[count + 1], rows[count + 2], bytes = field, value, bytes + buffer.size(field, value)
    end
  end
  return reply[1], rows, bytes
end

batch.run(requests, function(request)
  local fields, names = calls.names(request.entries)
  for _, list in ipairs({ request.wanted, request.erase }) do
    for _, field in ipairs(list) do
      fields[#fields + 1] = field
    end
  end
  for _, row in ipairs(request.settle and request.settle.rows or {}) do
    fields[#fields + 1] = row.field
  end
  local pending, page = buffer.open(request.buffer_key, fields), request.scan
  -- If nothing was written since the last whole flush, only what is folded now can be new to D1.
  local needs_scan = page
    and (page.flushed ~= pending.values["#life"] .. "-" .. pending.stored_version or pending.keys >= page.max_left)

  if request.settle then
    settle(pending, request.settle)
  end
  local known, dropped = fold(request, pending, names)
  pending:delete(request.erase)
  if page or request.is_change then
    pending:set_state("#version", pending.version)
    pending:set_state("#scan", page and pending.version or "")
  end
  if page then
    pending:set_state("#announced", "")
  end
  local changed = pending.changed
  local is_saved = pcall((known or pending).commit, known or pending)
  if not is_saved then
    batch.call("HDEL", pending.key, "#scan")
  elseif request.trim_before then
    batch.call("XTRIM", request.log_key, "MINID", request.trim_before)
  end

  local values, cursor, rows = {}, "0", {}
  for i, field in ipairs(request.wanted) do
    values[i] = pending.values[field]
  end
  if page and (needs_scan or not is_saved) then
    local bytes
    cursor, rows, bytes = scan(pending, page)
    -- Having seen every field, it can correct tallies that a full Redis or a stopped script left.
    if is_saved and page.cursor == "0" and cursor == "0" then
      pending.keys, pending.bytes = #rows / 2, bytes
      pcall(pending.commit, pending)
    end
  elseif page then
    for i, field in ipairs(changed) do
      rows[2 * i - 1], rows[2 * i] = field, pending.values[field] or ""
    end
  end
  local state = pending.values
  local has_released_change = state["#rows"] ~= false
  return {
    is_saved,
    state["#life"],
    pending.stored_version,
    state["#batch"],
    has_released_change,
    math.max(0, pending.keys),
    dropped,
    values,
    cursor,
    rows,
  }
end)
