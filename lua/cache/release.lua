-- Ends a lease whose fill stored nothing, perhaps leaving a hit-for-pass marker so that others do not wait.
--
-- Reply:  {head, nil}
-- Repeat: safe; only the holder's lease is ended.
-- Cost:   three commands.
local requests = take.list(function()
  local head = cache.take_head()
  return {
    head = head,
    record = cache.take_record(head),
    holder = take.text(),
    pass_marker = take.text(),
    pass_ms = take.number(),
    drops_entry = take.flag(),
  }
end)

batch.run(requests, function(request)
  local lease, entry = request.record.lease, request.record.entry
  if lease and lease.holder == request.holder then
    lease.holder, lease.ends_at = request.pass_marker, batch.now + request.pass_ms
    cache.save(request.record, request.pass_ms > 0 and lease or nil, not request.drops_entry and entry or nil)
  end
  return cache.reply(request.head)
end)
