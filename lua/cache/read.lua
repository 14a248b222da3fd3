-- Reads entries, and leases out those that are missing or stale.
--
-- Reply:  {head, {{state, id, fresh_until, payload}, ...}}. The id is "0" with no entry. The payload
--         is nil if the caller has it, and "@<length>" if the caller must fetch it. States:
--           fresh    nothing to do
--           leased   the caller is to fill it
--           busy     another caller is filling it
--           pass     its last fill could not be stored for this kind of caller
--           open     it needs a fill, but the caller asked for no lease or a limit refused it
-- Repeat: safe; the holder gets its lease again.
-- Cost:   for the whole call two commands, or three after many purges; and one for each lease.
local requests = take.list(function()
  local head = cache.take_head()
  return {
    head = head,
    caller = take.text(),
    id = take.text(),
    -- 0 asks for no lease.
    lease_ms = take.number(),
    pass_marker = take.text(),
    wanted = take.list(function()
      return { record = cache.take_record(head), cached_id = take.text(), selectors = take.text() }
    end),
  }
end)

-- Limit checks wait for the same reply, so payloads past this are left for a trip of their own.
local reply = { bytes_left = 128 * 1024 }

local function payload_of(entry)
  local bytes = #entry.text - entry.payload_at + 1
  if bytes > reply.bytes_left and bytes > 32 then
    return "@" .. (string.match(string.sub(entry.text, entry.payload_at, entry.payload_at + 16), "^%l(%d+):") or bytes)
  end
  reply.bytes_left = reply.bytes_left - bytes
  return cache.payload(entry)
end

local function claim(request, wanted, entry)
  local holder = cache.holder(request.head, wanted.record)
  if holder == request.id then
    return "leased"
  elseif holder == request.pass_marker then
    return "pass"
  elseif holder and string.find(holder, "^%d") then
    return "busy"
  elseif request.lease_ms == 0 or batch.refused[request.caller] then
    return "open"
  end
  cache.lease(request.head, wanted.record, entry, request, wanted.selectors)
  return "leased"
end

local function read(request, wanted)
  local entry = wanted.record.entry
  local fresh_until = cache.fresh_until(request.head, entry)
  if not fresh_until then
    return { claim(request, wanted, nil), "0", 0, false }
  end
  local state = batch.now < fresh_until and "fresh" or claim(request, wanted, entry)
  return { state, entry.id, fresh_until, entry.id ~= wanted.cached_id and payload_of(entry) }
end

batch.run(requests, function(request)
  local results = {}
  for i, wanted in ipairs(request.wanted) do
    results[i] = read(request, wanted)
  end
  return cache.reply(request.head, results)
end)
