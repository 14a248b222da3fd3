-- The ledger says how many bytes each key of a byte budget takes. It has four keys:
--
--   write_log lines of "<p for a page, v for a value> <name> <bytes> <rank>", not yet folded in
--   sizes     a hash from each name to "<kind><bytes>", with each kind's total under "#p" and "#v"
--   p, v      sorted sets from name to rank: when a page was stored, and when a value ends
--
-- A name is "<cache>:<slot>". Sizes and totals change in one command, so they agree even if a
-- script is stopped.
local ledger = {}
cache.ledger = ledger

function ledger.take()
  return { write_log = take.key(), sizes = take.key(), p = take.key(), v = take.key() }
end

-- Sets the sizes of `names` from the table `sizes`, in which a missing one is zero. Returns the totals.
function ledger.resize(keys, names, sizes)
  local fields = { "#p", "#v" }
  for i, name in ipairs(names) do
    fields[i + 2] = name
  end
  local stored, words = batch.call_sliced("HMGET", keys.sizes, fields), {}
  local totals = { p = tonumber(stored[1] or 0) or 0, v = tonumber(stored[2] or 0) or 0 }
  local function add(size, sign)
    local kind, bytes = string.match(size or "", "^([pv])(%d+)$")
    if kind then
      totals[kind] = totals[kind] + sign * tonumber(bytes)
    end
  end
  for i, name in ipairs(names) do
    if sizes[name] or stored[i + 2] then
      add(stored[i + 2], -1)
      add(sizes[name], 1)
      words[#words + 1] = name
      words[#words + 1] = sizes[name] or ""
    end
  end
  if #words > 0 then
    batch.call("HSET", keys.sizes, "#p", batch.integer(totals.p), "#v", batch.integer(totals.v), unpack(words))
  end
  return totals
end

function ledger.forget(keys, names)
  local totals = ledger.resize(keys, names, {})
  batch.call_sliced("HDEL", keys.sizes, names)
  batch.call_sliced("ZREM", keys.p, names)
  batch.call_sliced("ZREM", keys.v, names)
  return totals
end
