-- Adds to a fresh value that is a whole number, unless the sum would cross a bound.
--
-- Reply:  {head, {state, number}}. States:
--           applied, refused   the number is the value as it is now
--           text               the value is not a whole number
--           leased             there is no fresh value and the caller is to set it; the number is the
--                              id of the stale entry that it may replace, or "0"
--           busy               there is no fresh value, and another caller is setting it
-- Repeat: not safe; it would add twice.
-- Cost:   two commands for the whole call, and one for each change.
local requests = take.list(function()
  local head = cache.take_head()
  return {
    head = head,
    record = cache.take_record(head),
    id = take.text(),
    lease_ms = take.number(),
    selectors = take.text(),
    by = take.number(),
    min = take.number(),
    max = take.number(),
  }
end)

local MAX_EXACT = 9007199254740991

local function number_in(entry)
  local start = string.sub(entry.text, entry.payload_at, entry.payload_at + 40)
  -- Leading zeros are dropped, since gopher-lua would read them as octal.
  local sign, digits = string.match(start, "^[tn]%d+:%s*(-?)0*(%d+)%s*$")
  local number = digits and #start <= 40 and #digits <= 16 and tonumber(digits)
  if not number or number > MAX_EXACT then
    return nil
  end
  return sign == "-" and 0 - number or number
end

local function claim(request)
  local head, record = request.head, request.record
  if cache.holder(head, record) then
    return { "busy", "0" }
  end
  local stale = cache.fresh_until(head, record.entry) and record.entry
  cache.lease(head, record, stale, request, request.selectors)
  return { "leased", stale and stale.id or "0" }
end

local function increment(request)
  local entry = request.record.entry
  if not cache.is_fresh(request.head, entry) then
    return claim(request)
  end
  local value = number_in(entry)
  if not value then
    return { "text", "0" }
  end
  local sum = value + request.by
  if sum < request.min or sum > request.max then
    return { "refused", batch.integer(value) }
  end
  local text = batch.integer(sum)
  local changed = setmetatable({ text = "n" .. #text .. ":" .. text, payload_at = 1 }, { __index = entry })
  cache.save(request.record, nil, changed)
  -- The next request of this call gets a plain entry, not a growing chain of changed ones.
  entry.text, entry.payload_at, request.record.entry = changed.text, 1, entry
  return { "applied", text }
end

batch.run(requests, function(request)
  local result = increment(request)
  return cache.reply(request.head, result)
end)
