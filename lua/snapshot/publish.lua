-- Stores a snapshot, unless a build with a higher fence has stored one. Its text starts with its fence.
--
-- Reply:  "stored" | "superseded"
-- Repeat: safe; it stores the same text again.
-- Cost:   three commands.
local requests = take.list(function()
  return { key = take.key(), fence = take.number(), text = take.text(), ttl_ms = take.text() }
end)

batch.run(requests, function(request)
  local key, fence = request.key, request.fence
  local is_sound, start = pcall(batch.call, "GETRANGE", key, 0, 16)
  local stored_fence = is_sound and batch.match_number(start, "^(%d+) ")
  -- Fences are times in microseconds. One from the far future is damage, and would block for ever.
  if stored_fence and stored_fence > fence and stored_fence < (batch.now + 3600000) * 1000 then
    return "superseded"
  end
  batch.call("SET", key, request.text, "PX", request.ttl_ms)
  return "stored"
end)
