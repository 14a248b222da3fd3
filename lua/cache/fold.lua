-- Folds the start of the write log into the ledger, and names what should be evicted.
--
-- Reply:  {has_more, {name, ...}}
-- Repeat: safe; a line sets a size and does not add to it.
-- Cost:   about ten commands, for up to 400 lines.
local requests = take.list(function()
  return { keys = cache.ledger.take(), budget = take.number(), life_ms = take.text() }
end)

local AT_ONCE = 400
-- What Redis needs for a key and for its rows in the ledger. Its allocator adds about an eighth.
local BYTES_PER_KEY, ALLOCATED = 400, 1.125
-- The rest of the budget is for what is written before the next fold.
local TARGET_SHARE = 7 / 8
-- Values lose nothing while they are within this share, however many pages visitors ask for.
local VALUES_SHARE = 5 / 8
-- Values are read before they are evicted, so this bounds that read.
local MAX_VALUE_BYTES = 4 * 1024 * 1024

local function fold(keys, life_ms)
  local text, at = batch.call("GET", keys.write_log) or "", 1
  local names, sizes, ranks = {}, {}, { p = {}, v = {} }
  for _ = 1, AT_ONCE do
    local line_end = at <= #text and string.find(text, "\n", at, true)
    if not line_end then
      at = #text + 1
      break
    end
    local line = string.sub(text, at, math.min(line_end, at + 200))
    local kind, name, bytes, rank = string.match(line, "^([pv]) (%S+) (%d+) (%d+)")
    if kind then
      names[#names + 1] = not sizes[name] and name or nil
      sizes[name] = kind .. batch.integer(tonumber(bytes) * ALLOCATED + BYTES_PER_KEY)
      table.insert(ranks[kind], rank)
      table.insert(ranks[kind], name)
    end
    at = line_end + 1
  end
  batch.call_sliced("ZADD", keys.p, ranks.p)
  batch.call_sliced("ZADD", keys.v, ranks.v)
  local totals = cache.ledger.resize(keys, names, sizes)
  if #text > 0 then
    for _, key in ipairs({ keys.sizes, #ranks.p > 0 and keys.p or false, #ranks.v > 0 and keys.v }) do
      if key then
        batch.call("PEXPIRE", key, life_ms)
      end
    end
    batch.call("SET", keys.write_log, string.sub(text, at), "PX", life_ms)
  end
  return totals, at <= #text
end

local function choose_victims(keys, totals, budget)
  local excess = totals.p + totals.v - budget * TARGET_SHARE
  if excess <= 0 then
    return {}
  end
  local values_excess = totals.v - budget * VALUES_SHARE
  local kind = values_excess > 0 and "v" or "p"
  if kind == "v" then
    excess = math.min(excess, values_excess, MAX_VALUE_BYTES)
  end
  local oldest, victims = batch.call("ZRANGE", keys[kind], 0, AT_ONCE - 1), {}
  if #oldest == 0 then
    -- Redis has evicted the sorted set, so its total counts keys that can no longer be found.
    batch.call("UNLINK", keys.sizes)
  end
  for i, size in ipairs(batch.call_sliced("HMGET", keys.sizes, oldest)) do
    if excess > 0 then
      victims[i] = oldest[i]
      excess = excess - (batch.match_number(size, "(%d+)") or 0)
    end
  end
  return victims
end

batch.run(requests, function(request)
  local keys = request.keys
  local totals, has_more = fold(keys, request.life_ms)
  if totals.v > 0 then
    local ended = batch.call("ZRANGEBYSCORE", keys.v, 0, batch.integer(batch.now), "LIMIT", 0, AT_ONCE)
    totals = #ended > 0 and cache.ledger.forget(keys, ended) or totals
    if #ended == AT_ONCE then
      -- More may have ended, and nothing should be evicted to make room for those.
      return { true, {} }
    end
  end
  local victims = choose_victims(keys, totals, request.budget)
  return { has_more or #victims > 0, victims }
end)
