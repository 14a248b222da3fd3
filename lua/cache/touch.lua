-- Gives a fresh value a new lifetime.
--
-- Reply:  {head, {found, write log's lengths}}
-- Repeat: safe.
-- Cost:   four commands, or five for a large value.
local requests = take.list(function()
  local head = cache.take_head()
  return {
    head = head,
    write_log = cache.write_log.take(),
    record = cache.take_record(head),
    body_key = take.key(),
    -- The record's name in the ledger.
    name = take.text(),
    ttl_ms = take.number(),
    stale_ms = take.number(),
  }
end)

batch.run(requests, function(request)
  local head, entry, life_ms = request.head, request.record.entry, request.ttl_ms + request.stale_ms
  if not cache.is_fresh(head, entry) then
    return cache.reply(head, { false, { 0, 0 } })
  end
  cache.keep_head(head, life_ms)
  entry.fresh_until, entry.ends_at = batch.now + request.ttl_ms, batch.now + life_ms
  local ends_at = " " .. batch.integer(entry.ends_at) .. "\n"
  local lines = "v " .. request.name .. " " .. #entry.text .. ends_at
  local body_bytes = string.match(string.sub(entry.text, entry.payload_at, entry.payload_at + 16), "^@(%d+)")
  if body_bytes then
    batch.call("PEXPIRE", request.body_key, batch.integer(life_ms))
    lines = lines .. "v " .. request.name .. ":body " .. body_bytes .. ends_at
  end
  cache.save(request.record, nil, entry)
  return cache.reply(head, { true, cache.write_log.append(request.write_log, lines) })
end)
