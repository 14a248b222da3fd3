-- Records a purge. Entries are not touched: each is judged when it is next read.
--
-- Reply:  {epoch, sequence, {}}
-- Repeat: safe; it can only purge more.
-- Cost:   six commands however many entries match, and two more when the log is trimmed.
local requests = take.list(function()
  -- With no selector, it purges everything for good.
  return { head = cache.take_head(), is_soft = take.flag(), selectors = take.list(take.text) }
end)

-- About 5 MB. Beyond it the oldest purges are forgotten, along with every entry older than them.
local MAX_PURGES, TRIMMED_AT_ONCE = 50000, 4000

local function trim(head)
  local last = batch.call("ZRANGE", head.log, TRIMMED_AT_ONCE - 1, TRIMMED_AT_ONCE - 1, "WITHSCORES")
  head.floor = math.max(head.floor, math.min(tonumber(last[2]) or head.sequence, head.sequence))
  head.purges = head.purges - TRIMMED_AT_ONCE
  -- The floor goes first, so that a failure in between forgets nothing.
  cache.save_head(head)
  batch.call("ZREMRANGEBYRANK", head.log, 0, TRIMMED_AT_ONCE - 1)
end

local function record(head, kind, selectors)
  if head.purges == 0 or not batch.call("ZSCORE", head.log, cache.SENTINEL) then
    -- Whatever an evicted log held must go on holding.
    head.floor, head.purges = head.sequence, 0
    cache.save_head(head)
  end
  head.sequence = math.max(head.sequence + 1, batch.now)
  local words = { "+inf", cache.SENTINEL }
  for _, selector in ipairs(selectors) do
    words[#words + 1] = batch.integer(head.sequence)
    words[#words + 1] = kind .. selector
  end
  head.purges = head.purges + batch.call_sliced("ZADD", head.log, words)
  if head.purges > MAX_PURGES then
    trim(head)
  else
    cache.save_head(head)
  end
end

batch.run(requests, function(request)
  local head = request.head
  if #request.selectors == 0 then
    -- Everything, for good: no mark belongs to the next epoch.
    batch.call("UNLINK", head.key, head.log)
    head.epoch = nil
  elseif head.epoch then
    record(head, request.is_soft and "s" or "h", request.selectors)
  end
  return cache.reply(head, {})
end)
