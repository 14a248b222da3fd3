-- The buffer: one hash that holds every add until D1 has it.
--
--   <counter>:<key>   "<sum> <hour>:<sum> <hour>:<sum>..."
--   #settled          the last batch that D1 is known to have: 12 characters that name this
--                     life of the buffer, then a number that rises
--   #keys, #bytes     how much is pending
--   #large            the counters that have a total past 2^52, each between spaces
--   #batch, #rows, #change   the batch on its way to D1; see flush.lua
local buffer = { max_total = 2 ^ 53 }

function buffer.settled(key)
  return string.match(hashes.get(key, "#settled") or "", "^%x+%-%d+$")
end

-- Nil for a value that Weir did not write.
function buffer.sum(value)
  return batch.match_number(value, "^%-?%d+$") or batch.match_number(value, "^(%-?%d+) ")
end

-- Hours that cancel out can each pass the limit while their total keeps to it.
local function hour_entry(hour, sum)
  sum = math.max(-buffer.max_total, math.min(buffer.max_total, sum))
  return sum == 0 and "" or " " .. hour .. ":" .. batch.integer(sum)
end

-- `value` with a new sum, and with `hours`, a table from hour to amount, added to its hours.
function buffer.rewrite(value, sum, hours)
  local parts, is_held = { batch.integer(sum) }, {}
  local first = next(hours)
  -- One hour is the usual case, and a search for it is far quicker than a visit to each.
  local pattern = first and not next(hours, first) and " (" .. first .. "):(%-?%d+)" or " (%d+):(%-?%d+)"
  local held = string.sub(value, string.find(value, " ", 1, true) or #value + 1)
  parts[2] = string.gsub(held, pattern, function(hour, amount)
    is_held[hour] = true
    return hours[hour] and hour_entry(hour, tonumber(amount) + hours[hour])
  end)
  for hour, amount in pairs(hours) do
    parts[#parts + 1] = not is_held[hour] and hour_entry(hour, amount) or nil
  end
  return batch.join(parts, "")
end

function buffer.is_large(key, counter)
  return string.find(hashes.get(key, "#large") or "", " " .. counter .. " ", 1, true) ~= nil
end

function buffer.mark_large(key, counter)
  if not buffer.is_large(key, counter) then
    hashes.set(key, "#large", (hashes.get(key, "#large") or "") .. " " .. counter .. " ")
  end
end

function buffer.want_state(key)
  for _, field in ipairs({ "#settled", "#keys", "#bytes", "#large" }) do
    hashes.want(key, field)
  end
end

-- Starts a life of the buffer, unless it has one. `large` lists counters, as D1 has them.
function buffer.open(key, life, large)
  if not buffer.settled(key) then
    hashes.set(key, "#settled", life .. "-0000000000000")
    for counter in string.gmatch(large, "%S+") do
      buffer.mark_large(key, counter)
    end
  end
end
