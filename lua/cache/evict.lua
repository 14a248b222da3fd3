-- Deletes keys of one cache, and takes them out of the ledger.
--
-- Reply:  the number of keys deleted
-- Repeat: safe.
-- Cost:   about ten commands, for up to 400 keys.
local requests = take.list(function()
  return {
    head_key = take.key(),
    log_key = take.key(),
    ledger = take.optional(cache.ledger.take),
    victims = take.list(function()
      return { key = take.key(), name = take.text(), may_be_count = take.flag() }
    end),
  }
end)

batch.run(requests, function(request)
  local names, suspects, keys = {}, {}, {}
  for i, victim in ipairs(request.victims) do
    names[i] = victim.name
    suspects[#suspects + 1] = victim.may_be_count and victim.key or nil
  end
  -- An incremented value exists nowhere else, so it leaves the ledger but stays in Redis.
  local texts = batch.get_all(suspects)
  for _, victim in ipairs(request.victims) do
    if not cache.is_count(cache.parse_entry(texts[victim.key] or "")) then
      keys[#keys + 1] = victim.key
    end
  end
  -- Deleting comes first, since a full Redis refuses the writes below.
  local deleted = #keys > 0 and batch.call_sliced("UNLINK", nil, keys) or 0
  local head = deleted > 0 and cache.parse_head(request.head_key, request.log_key, batch.call("GET", request.head_key))
  if head and head.epoch then
    -- Isolates must stop serving these pages from memory, where no POST could find them to purge.
    head.evicted_at = math.max(head.evicted_at + 1, batch.now)
    cache.save_head(head)
  end
  if request.ledger then
    cache.ledger.forget(request.ledger, names)
  end
  return deleted
end)
