-- Acquires, renews, releases or inspects a lock: the string "<fence> <deadline_ms> <ttl_ms> <owner>".
--
-- Reply:  {"held" | "busy", fence, deadline_ms, owner} | {"released" | "not_holder" | "free", 0, 0, ""}
-- Repeat: safe. A holder that acquires again keeps its fence, and a release leaves its nonce behind.
-- Cost:   one read for the whole call, and one write per lock that changed. A wait costs one more, as
--         does a release that ends one.
local requests = take.list(function()
  return {
    key = take.key(),
    -- "acquire", "renew", "release" or "inspect"
    action = take.text(),
    owner = take.text(),
    ttl_ms = take.optional(take.number),
    nonce = take.optional(take.text),
    -- A key that exists while someone waits for the lock. Given to a release, and to an acquire that waits.
    waiters = take.optional(take.key),
  }
end)

-- A lock outlives its lease by this much, so that a caller with a slow clock still gets a higher fence.
local KEEP_FENCE_MS = 30000

-- Longer than any wait.
local KEEP_WAITERS_MS = "65000"

local function encode(lock)
  local value = string.format("%.0f %.0f %.0f ", lock.fence, lock.deadline, lock.ttl_ms) .. lock.owner
  return value, "PX", batch.integer(math.max(lock.deadline - batch.now, 0) + KEEP_FENCE_MS)
end

local function decode(value)
  local fence, deadline, ttl_ms, owner = string.match(value or "", "^(%d+) (%d+) (%d+) (.*)$")
  if not fence or #fence > 16 or #deadline > 15 or #ttl_ms > 15 then
    return { fence = 0, deadline = 0 }
  end
  return { fence = tonumber(fence), deadline = tonumber(deadline), ttl_ms = tonumber(ttl_ms), owner = owner }
end

local function grant(last_fence, owner, ttl_ms)
  local fence = math.max(last_fence + 1, batch.now * 1000)
  return { fence = fence, deadline = batch.now + ttl_ms, ttl_ms = ttl_ms, owner = owner }
end

local function reply(word, lock)
  return lock and { word, lock.fence, lock.deadline, lock.owner } or { word, 0, 0, "" }
end

local changed = {}

-- A lone acquire of a lock that nobody has used lately needs no read.
local function acquire_unused(request)
  local lock = grant(0, request.owner, request.ttl_ms)
  local value, unit, life = encode(lock)
  return batch.call("SET", request.key, value, unit, life, "NX") and lock
end

local function handle(request)
  local key, action, owner = request.key, request.action, request.owner
  local unused = #requests == 1 and action == "acquire" and acquire_unused(request)
  if unused then
    return reply("held", unused)
  end
  local lock = changed[key] or decode(batch.strings()[key])
  local is_held = lock.deadline > batch.now
  local is_holder = is_held and lock.owner == owner

  if action == "inspect" then
    return is_held and reply("busy", lock) or reply("free")
  elseif action == "release" then
    local nonce = request.nonce
    if is_holder then
      changed[key] = { fence = lock.fence, deadline = 0, ttl_ms = 0, owner = nonce }
      if batch.strings()[request.waiters] then
        batch.call("PUBLISH", key, "1")
      end
    end
    return reply((is_holder or (lock.deadline == 0 and lock.owner == nonce)) and "released" or "not_holder")
  end

  local ttl_ms = request.ttl_ms or lock.ttl_ms
  if is_holder then
    -- Never earlier: the holder may be relying on a deadline that it was already given.
    lock.deadline, lock.ttl_ms = math.max(lock.deadline, batch.now + ttl_ms), ttl_ms
  elseif action == "renew" then
    return reply("not_holder")
  elseif is_held then
    if request.waiters then
      batch.call("SET", request.waiters, "1", "PX", KEEP_WAITERS_MS)
      -- For a release later in this call.
      batch.strings()[request.waiters] = "1"
    end
    return reply("busy", lock)
  else
    lock = grant(lock.fence, owner, ttl_ms)
  end
  changed[key] = lock
  return reply("held", lock)
end

batch.run(requests, handle, function()
  for key, lock in pairs(changed) do
    batch.call("SET", key, encode(lock))
  end
end)
