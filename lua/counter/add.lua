-- Applies calls at once, without the log: for many adds, or for a caller who needs their outcome.
--
-- Reply:  {"added", how many counted, a character for each add} | {"mismatch", 0, ""} | {"full", 0, ""}
-- Repeat: safe; a receipt remembers the call.
-- Cost:   five commands for all the requests together, and two more for an Idempotency-Key.
local requests = take.list(function()
  local buffer_key, marks_key, log_key = take.key(), take.key(), take.key()
  local idempotency = take.optional(function()
    return { key = take.key(), fingerprint = take.text() }
  end)
  local call = calls.take()
  call.buffer_key, call.marks_key, call.log_key, call.idempotency = buffer_key, marks_key, log_key, idempotency
  return call
end)

local fields, names = calls.names(requests)
local pending = buffer.open(requests[1].buffer_key, fields)
local known = marks.open(requests[1].marks_key, pending, names)

local idempotency_keys, to_remember = {}, {}
for _, call in ipairs(requests) do
  idempotency_keys[#idempotency_keys + 1] = call.idempotency and call.idempotency.key
end
-- Each is "<fingerprint> <a 1 for each add that counted>".
local remembered = batch.get_all(idempotency_keys)

local function handle(call)
  local id = call.idempotency
  if id and remembered[id.key] then
    local fingerprint, outcomes = string.match(remembered[id.key], "^(%S+) (%d*)$")
    if fingerprint ~= id.fingerprint then
      return { "mismatch", 0, "" }
    end
    return { "added", #string.gsub(outcomes, "0", ""), "" }
  end
  if not (call.is_anonymous or known:get(call.receipt)) and calls.lacks_room(call, pending) then
    return { "full", 0, "" }
  end
  local counted, outcomes = calls.apply(call, pending, known, id ~= nil)
  if id then
    remembered[id.key], to_remember[#to_remember + 1] = id.fingerprint .. " " .. string.rep("1", counted), call
  end
  return { "added", counted, outcomes }
end

batch.run(requests, handle, function()
  -- Cron looks only at the log, so the first change after a flush leaves an entry there.
  if #pending.changed > 0 and pending.values["#announced"] ~= "1" then
    batch.call("XADD", requests[1].log_key, "*", "changed", "")
    pending:set_state("#announced", "1")
  end
  known:commit(function()
    for _, call in ipairs(to_remember) do
      local key = call.idempotency.key
      batch.call("SET", key, remembered[key], "PX", batch.integer(call.receipt_life_ms))
    end
  end)
end)
