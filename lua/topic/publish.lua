-- Appends events, and drops the oldest past the cap.
--
-- Reply:  {"accepted", {id, ...}} | {"key_reused", {}}
-- Repeat: safe; the ids are kept under the request's key.
-- Cost:   2 commands for the call, 1 per operation and 1 per event.
local requests = take.list(function()
  return { topic = take.key(), keep = take.text(), idempotency = idempotency.take(), payloads = take.list(take.text) }
end)

local last_ids = {}
idempotency.load(requests)

batch.run(requests, function(request)
  local topic, ids = request.topic, {}
  local earlier, is_same = idempotency.recall(request.idempotency)
  if earlier then
    for id in string.gmatch(is_same and earlier or "", "%S+") do
      ids[#ids + 1] = id
    end
    return { is_same and "accepted" or "key_reused", ids }
  end

  last_ids[topic] = last_ids[topic] or stream.last_id(topic) or stream.new_beginning()
  local at = batch.integer(batch.now)
  for i, payload in ipairs(request.payloads) do
    local id = stream.following(last_ids[topic])
    batch.call("XADD", topic, "MAXLEN", request.keep, id, "payload", payload, "at", at)
    ids[i], last_ids[topic] = id, id
  end
  idempotency.remember(request.idempotency, batch.join(ids, " "))()
  return { "accepted", ids }
end)
