-- Records a purge. Entries are not touched: each is judged when it is next read.
--
-- Reply:  {head, nil}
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

-- The head travels with every read of values, so it repeats only this many purges.
local MAX_RECENT = 24

local function add_to_recent(head, kind, selectors)
  local items, kept = {}, {}
  for item in string.gmatch(head.recent, " %S+") do
    items[#items + 1] = item
  end
  for i = 1, math.min(#selectors, MAX_RECENT + 1) do
    items[#items + 1] = " " .. kind .. selectors[i] .. ":" .. batch.integer(head.sequence)
  end
  for i, item in ipairs(items) do
    if i > #items - MAX_RECENT then
      kept[#kept + 1] = item
    else
      head.recent_since = batch.match_number(item, ":(%d+)$") or head.sequence
    end
  end
  head.recent, head.recent_scores = table.concat(kept), nil
end

local function record(head, kind, selectors)
  if head.purges == 0 or not batch.call("ZSCORE", head.log, cache.SENTINEL) then
    -- Redis may have evicted the log. Its purges are unknown, so every entry older than them is void.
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
  add_to_recent(head, kind, selectors)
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
  return cache.reply(head)
end)
