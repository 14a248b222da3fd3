-- Reads the HyperLogLogs in which the first release kept uniques, as far as one short call allows.
--
-- Reply:  for each of the first keys, false or {its estimate, its bytes as numbers between spaces}
-- Repeat: safe; it only reads.
-- Cost:   two commands once they have expired, and until then two more for each key.
local MAX_BYTES = 40000

local requests = take.list(function()
  return take.list(take.key)
end)

batch.run(requests, function(keys)
  local found, bytes = {}, 0
  local has_any = (batch.call_sliced("EXISTS", nil, keys)) ~= 0
  for i, key in ipairs(keys) do
    local estimate = has_any and batch.call("PFCOUNT", key) or 0
    found[i] = false
    if estimate > 0 then
      local is_text, text = pcall(batch.call, "GET", key)
      local parts = {}
      for first = 1, is_text and text and #text or 0, 500 do
        parts[#parts + 1] = table.concat({ string.byte(text, first, math.min(first + 499, #text)) }, " ")
      end
      found[i], bytes = { estimate, table.concat(parts, " ") }, bytes + 500 * #parts
    end
    if bytes >= MAX_BYTES then
      break
    end
  end
  return found
end)
