-- Stores entries, unless what they were computed from may have changed since.
--
-- Reply:  {epoch, sequence, {"stored" | "purged" | "superseded", ...}}
-- Repeat: safe; an entry may replace itself.
-- Cost:   for the whole call two commands, or three after a purge; and one for each entry.
local function take_entry(head)
  local entry = {
    record = cache.take_record(head),
    id = take.text(),
    -- The cache's stamp when the lease was given. Without one, the entry is stored whatever has happened.
    epoch = take.optional(take.text),
    sequence = take.number(),
    -- If set, only this entry may be replaced.
    replaces = take.optional(take.text),
    fresh_until = take.number(),
    ends_at = batch.now + take.number(),
    selectors = take.text(),
    text = take.text(),
    payload_at = 1,
  }
  cache.expect(head, entry)
  return entry
end

local requests = take.list(function()
  local head = cache.take_head()
  return { head = head, entries = take.list(function()
    return take_entry(head)
  end) }
end)

local function is_superseded(head, entry, current)
  local is_other = current and entry.replaces and current.id ~= entry.replaces and current.id ~= entry.id
  -- One that was written after the lease counts even if it has been purged since.
  local is_later = is_other and current.epoch == entry.epoch and current.sequence >= entry.sequence
  return is_later or (is_other and cache.judge(head, current) == "good")
end

local function write(head, entry)
  local lease, current = entry.record.lease, entry.record.entry
  if entry.epoch and cache.judge(head, entry) ~= "good" then
    if lease and lease.holder == entry.id then
      cache.save(entry.record, nil, current)
    end
    return "purged"
  elseif is_superseded(head, entry, current) then
    return "superseded"
  end
  cache.keep_head(head, entry.ends_at - batch.now, entry.id)
  entry.epoch, entry.sequence = head.epoch, head.sequence
  cache.save(entry.record, nil, entry)
  return "stored"
end

batch.run(requests, function(request)
  local results = {}
  for i, entry in ipairs(request.entries) do
    results[i] = write(request.head, entry)
  end
  return cache.reply(request.head, results)
end)
