-- Recognises a write that has been sent before. Its key holds "<fingerprint> <outcome>".
local idempotency = {}

do
  local stored = {}

  function idempotency.take()
    return { key = take.key(), fingerprint = take.text(), remember_for_ms = take.text() }
  end

  -- Reads, with one command, what is known of each request that has an `idempotency`.
  function idempotency.load(requests)
    local keys = {}
    for _, request in ipairs(requests) do
      keys[#keys + 1] = request.idempotency and request.idempotency.key
    end
    stored = batch.get_all(keys)
  end

  -- Returns the earlier outcome, if there is one, and whether the same was asked then.
  function idempotency.recall(id)
    local fingerprint, outcome = string.match(stored[id.key] or "", "^(%S+) ([%dx =-]*)$")
    return outcome, fingerprint == id.fingerprint
  end

  -- Notes an outcome for the rest of this call. Returns a function that stores it, to be called
  -- once the write itself is done.
  function idempotency.remember(id, outcome)
    stored[id.key] = id.fingerprint .. " " .. outcome
    return function()
      batch.call("SET", id.key, stored[id.key], "PX", id.remember_for_ms)
    end
  end
end
