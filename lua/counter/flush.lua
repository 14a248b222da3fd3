-- One step of the flush: takes a batch that D1 now has out of the buffer, and seals the next.
--
-- Sealing copies fields into `#rows` and leaves them where they are, so adds and reads carry on
-- as before. Settling subtracts that copy. There is one batch at a time.
--
-- Reply:  {outcome, batch, rows, change, settled, pending keys}, where rows are lines of field and value.
--         "new": a new batch. "last": a new batch, with all that is pending.
--         "found": an earlier batch, not yet settled. "none": no batch.
-- Repeat: safe; a second run finds the batch that the first sealed.
-- Cost:   about ten commands, on at most `max_rows` fields twice.
local function take_change()
  -- What D1 is to do to these fields.
  return { text = take.text(), fields = take.list(take.text) }
end

local requests = take.list(function()
  return {
    buffer = take.key(),
    order = take.key(),
    -- The batch that D1 now has, and D1's large counters after it.
    applied = take.text(),
    large = take.text(),
    life = take.text(),
    max_rows = take.number(),
    seals = take.flag(),
    change = take.optional(take_change),
  }
end)

-- Keeps a step short.
local MAX_BYTES = 280000
local MAX_SCANS = 16

-- A line break would shift every later row.
local function as_line(value)
  return string.find(value, "\n", 1, true) and "damaged" or value
end

local function subtract(value, sealed)
  local sum, sealed_sum = buffer.sum(value), buffer.sum(sealed)
  if not (sum and sealed_sum) then
    return value
  end
  local hours = {}
  for hour, by in string.gmatch(sealed, " (%d+):(%-?%d+)") do
    hours[hour] = -tonumber(by)
  end
  return buffer.rewrite(value, sum - sealed_sum, hours)
end

local function settle(key, id, large)
  local fields, sealed = {}, {}
  for field, value in string.gmatch(hashes.get(key, "#rows") or "", "([^\n]*)\n([^\n]*)\n") do
    fields[#fields + 1], sealed[#sealed + 1] = field, value
  end
  local emptied, freed_bytes = {}, 0
  for i, value in ipairs(batch.call_sliced("HMGET", key, fields)) do
    local rest = value and (as_line(value) == sealed[i] and "0" or subtract(value, sealed[i]))
    if rest == "0" then
      emptied[#emptied + 1] = fields[i]
      freed_bytes = freed_bytes + #fields[i] + #value
    elseif rest then
      hashes.set(key, fields[i], rest)
      freed_bytes = freed_bytes + #value - #rest
    end
  end
  batch.call_sliced("HDEL", key, emptied)
  hashes.increase(key, "#keys", -#emptied)
  hashes.increase(key, "#bytes", -freed_bytes)
  -- With nothing pending, D1's list is the whole truth.
  if hashes.number(key, "#keys") == 0 then
    hashes.set(key, "#large", "")
  end
  for counter in string.gmatch(large, "%S+") do
    buffer.mark_large(key, counter)
  end
  hashes.set(key, "#settled", id)
  for _, field in ipairs({ "#batch", "#rows", "#change" }) do
    hashes.set(key, field, "")
  end
  hashes.save()
end

-- Adds a field to the rows. False if there is no room for it.
local function add_row(rows, field, value)
  local bytes = rows.bytes + #field + #value
  if #rows > 0 and (#rows >= 2 * rows.max or bytes > MAX_BYTES) then
    return false
  end
  rows[#rows + 1] = field
  rows[#rows + 1] = as_line(value)
  rows.bytes = bytes
  return true
end

local function take_in_order(key, order, rows, count)
  local is_sound, fields = pcall(batch.call, "ZRANGE", order, 0, count - 1)
  local taken = 0
  for i, value in ipairs(batch.call_sliced("HMGET", key, is_sound and fields or {})) do
    if value and not add_row(rows, fields[i], value) then
      break
    end
    taken = i
  end
  if taken > 0 then
    batch.call("ZREMRANGEBYRANK", order, 0, taken - 1)
  end
end

-- True if that was every field.
local function take_by_scan(key, rows, count)
  local cursor, is_taken = "0", {}
  for _ = 1, MAX_SCANS do
    local reply = batch.call("HSCAN", key, cursor, "COUNT", count + 16)
    local found = reply[2]
    for i = 1, #found, 2 do
      local field = found[i]
      -- A scan may give a field twice.
      local is_row = string.find(field, "^[^#\n][^\n]*$") and not is_taken[field]
      if is_row and not add_row(rows, field, found[i + 1]) then
        return false
      end
      is_taken[field] = true
    end
    cursor = reply[1]
    if cursor == "0" then
      return true
    end
  end
  return false
end

local function take_pending(key, order, rows)
  local keys, bytes = hashes.number(key, "#keys"), hashes.number(key, "#bytes")
  local count = math.max(1, math.min(rows.max, math.ceil(MAX_BYTES * (keys + 1) / (bytes + 1))))
  if keys > count then
    take_in_order(key, order, rows, count)
  end
  if #rows > 0 or not take_by_scan(key, rows, count) then
    return false
  end
  -- Having seen everything, it can put the tallies right if they were damaged.
  hashes.set(key, "#keys", batch.integer(#rows / 2))
  hashes.set(key, "#bytes", batch.integer(rows.bytes))
  return true
end

local function seal(key, rows, change)
  local life, number = string.match(buffer.settled(key), "^(%x+)%-(%d+)$")
  -- The time keeps ids rising if Redis is put back to an earlier state.
  hashes.set(key, "#batch", string.format("%s-%013.0f", life, math.max(tonumber(number) + 1, batch.now)))
  hashes.set(key, "#rows", batch.join(rows, "\n") .. "\n")
  hashes.set(key, "#change", change)
end

batch.run(requests, function(request)
  local key, order, applied, large = request.buffer, request.order, request.applied, request.large
  buffer.want_state(key)
  hashes.want(key, "#rows")
  hashes.want(key, "#change")
  local function sealed_id()
    return (string.match(hashes.get(key, "#batch") or "", "^%x+%-%d+$"))
  end

  if sealed_id() == applied then
    settle(key, applied, large)
  end
  local outcome, rows = sealed_id() and "found" or "none", { bytes = 0, max = request.max_rows }
  if outcome == "none" and request.seals then
    buffer.open(key, request.life, large)
    local change, is_last = "", false
    if not request.change then
      is_last = take_pending(key, order, rows)
    else
      local fields = request.change.fields
      for i, value in ipairs(batch.call_sliced("HMGET", key, fields)) do
        rows[2 * i - 1], rows[2 * i] = fields[i], as_line(value or "0")
      end
      change = request.change.text
    end
    if #rows > 0 then
      seal(key, rows, change)
      outcome = is_last and "last" or "new"
    end
  end
  local function sealed(field)
    return outcome ~= "none" and request.seals and hashes.get(key, field) or ""
  end
  local pending_keys = hashes.number(key, "#keys")
  return { outcome, sealed("#batch"), sealed("#rows"), sealed("#change"), sealed("#settled"), pending_keys }
end, hashes.save)
