-- Stores entries, unless what they were computed from may have changed since.
--
-- Reply:  {head, {{"stored" | "purged" | "superseded" | "present", ...}, write log's lengths}}
-- Repeat: safe; an entry may replace itself.
-- Cost:   for the whole call two commands, or three after many purges; one for each request's
--         lines in the write log; and one for each entry, or two if it is large.
local function take_entry(head)
  local entry = {
    record = cache.take_record(head),
    id = take.text(),
    -- The cache's stamp when the lease was given. Without one, the entry is stored whatever has happened.
    epoch = take.optional(take.text),
    sequence = take.number(),
    -- If set, only this entry may be replaced.
    replaces = take.optional(take.text),
    if_absent = take.flag(),
    fresh_until = take.number(),
    ends_at = batch.now + take.number(),
    selectors = take.text(),
    write_log_lines = take.text(),
    text = take.text(),
    payload_at = 1,
    body = take.optional(function()
      return { key = take.key(), text = take.text() }
    end),
  }
  cache.expect(head, entry)
  return entry
end

local requests = take.list(function()
  local head = cache.take_head()
  return {
    head = head,
    write_log = cache.write_log.take(),
    entries = take.list(function()
      return take_entry(head)
    end),
  }
end)

local function is_superseded(head, entry, current)
  if not current or not entry.replaces or current.id == entry.replaces or current.id == entry.id then
    return false
  end
  -- One that was written after the lease counts even if it has been purged since.
  local is_later = current.epoch == entry.epoch and current.sequence >= entry.sequence
  return is_later or cache.judge(head, current) == "good"
end

local function write(head, entry)
  local lease, current = entry.record.lease, entry.record.entry
  local is_repeat = current and current.id == entry.id
  if entry.epoch and cache.judge(head, entry) ~= "good" then
    if lease and lease.holder == entry.id then
      cache.save(entry.record, nil, current)
    end
    return "purged"
  elseif is_superseded(head, entry, current) then
    return "superseded"
  elseif entry.if_absent and not is_repeat and cache.is_fresh(head, current) then
    return "present"
  elseif is_repeat and cache.is_count(current) then
    -- Writing it again would undo the increments since the first time.
    return "stored"
  end
  cache.keep_head(head, entry.ends_at - batch.now, entry.id)
  entry.epoch, entry.sequence = head.epoch, head.sequence
  if entry.body then
    batch.call("SET", entry.body.key, entry.body.text, "PX", batch.integer(entry.ends_at - batch.now))
  end
  cache.save(entry.record, nil, entry)
  return "stored"
end

batch.run(requests, function(request)
  local results, lines = {}, {}
  for i, entry in ipairs(request.entries) do
    results[i] = write(request.head, entry)
    lines[i] = results[i] == "stored" and entry.write_log_lines or ""
  end
  local lengths = cache.write_log.append(request.write_log, table.concat(lines))
  return cache.reply(request.head, { results, lengths })
end)
