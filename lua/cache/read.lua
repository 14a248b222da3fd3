-- Reads entries, and leases out those that are missing or stale.
--
-- Reply:  {epoch, sequence, {{state, id, fresh_until, payload}, ...}}. The id is "0" with no
--         entry, and the payload is nil if the caller has it. States:
--           fresh    nothing to do
--           leased   the caller is to fill it
--           busy     another caller is filling it
--           pass     its last fill could not be stored for this kind of caller
--           open     it needs a fill, but the caller asked for no lease
--           later    the reply is full, so nothing was read or leased; the only result
-- Repeat: safe; the holder gets its lease again.
-- Cost:   for the whole call two commands, or three after a purge; and one for each lease.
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
      return { record = cache.take_record(head), held_id = take.text(), selectors = take.text() }
    end),
  }
end)

-- Well under the 10 MB that Upstash sends at once.
local MAX_REPLY_BYTES = 4 * 1024 * 1024
-- A fill that outlasts its lease can still be stored, as long as the head is there.
local LONGEST_FILL_MS = 10 * 60 * 1000

local reply_bytes = 0

local function claim(head, record, entry, request, selectors)
  local lease = record.lease
  if lease and cache.judge(head, lease) == "good" then
    if lease.holder == request.id then
      return "leased"
    elseif lease.holder == request.pass_marker then
      return "pass"
    elseif string.find(lease.holder, "^%d") then
      return "busy"
    end
  end
  if request.lease_ms == 0 or batch.refused[request.caller] then
    return "open"
  end
  cache.keep_head(head, math.max(request.lease_ms, LONGEST_FILL_MS), request.id)
  local previous = record.entry
  cache.save(record, {
    holder = request.id,
    ends_at = batch.now + request.lease_ms,
    epoch = head.epoch,
    sequence = head.sequence,
    -- The next version is likely to have the tags of the last.
    selectors = previous and previous.selectors or selectors,
  }, entry)
  return "leased"
end

-- Returns the bytes to be sent for an entry; a value counts as its caller gave it, not as base64.
local function weigh(head, entry, held_id)
  if not entry or entry.id == held_id or cache.judge(head, entry) == "hard" then
    return 0
  end
  return math.min(tonumber(string.match(entry.text, "^[bt](%d+):", entry.payload_at) or #entry.text), #entry.text)
end

local function read(head, record, request, held_id, selectors)
  local entry = record.entry
  local verdict, purged_at = cache.judge(head, entry)
  if verdict == "hard" then
    return { claim(head, record, nil, request, selectors), "0", 0, false }
  end
  local payload = entry.id ~= held_id and cache.payload(entry)
  local fresh_until = math.min(entry.fresh_until, purged_at or math.huge)
  local state = batch.now < fresh_until and "fresh" or claim(head, record, entry, request, selectors)
  return { state, entry.id, fresh_until, payload }
end

batch.run(requests, function(request)
  local head, results, bytes = request.head, {}, 0
  for _, wanted in ipairs(request.wanted) do
    bytes = bytes + weigh(head, wanted.record.entry, wanted.held_id)
  end
  -- One entry fits an empty reply, whatever its size.
  if bytes > 0 and reply_bytes + bytes > MAX_REPLY_BYTES and (reply_bytes > 0 or #request.wanted > 1) then
    return cache.reply(head, { { "later", "0", 0, false } })
  end
  reply_bytes = reply_bytes + bytes
  for i, wanted in ipairs(request.wanted) do
    results[i] = read(head, wanted.record, request, wanted.held_id, wanted.selectors)
  end
  return cache.reply(head, results)
end)
