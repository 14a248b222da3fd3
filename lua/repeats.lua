-- Recognises a request that was sent before, by keeping its outcome in the same commit as its work.
--
-- Outcomes are hash fields: "<expires_at> <fingerprint> <outcome>". There is one pair of hashes for
-- callers' idempotency keys, and one for the nonces of Weir's own resends. When the current hash of a
-- pair reaches its share of the bytes, the other is emptied and takes over. A hash of keys grows past
-- its share for as long as the other has one that has not expired.
local repeats = {}

do
  local Repeats = {}
  Repeats.__index = Repeats
  local MAX_NONCE_LIFE_MS, MAX_KEY_LIFE_MS = 120000, 86400000
  -- What Redis needs for a field, beside its value.
  local BYTES_PER_FIELD = 80
  -- Where that growth ends. Upstash caps a key at 100 MB.
  local MAX_KEYS_BYTES = 64 * 2 ^ 20

  function repeats.take()
    return {
      name = take.text(),
      fingerprint = take.text(),
      remember_for_ms = take.number(),
      -- Weir 0.1 kept each outcome under a key of its own.
      own_key = take.optional(take.key),
    }
  end

  local function open_pair(store, name, keys, life_ms, share_bytes, max_bytes)
    local pair = { share_bytes = math.min(share_bytes, max_bytes), max_bytes = max_bytes }
    -- The names of counters. The last two say when all in the current and in the other hash has expired.
    pair.turns, pair.bytes = name .. "_turns", name .. "_bytes"
    pair.current_until, pair.other_until = name .. "_until", name .. "_other_until"
    store:declare_counters({ pair.turns, pair.bytes, pair.current_until, pair.other_until })
    for i, key in ipairs(keys) do
      pair[i] = store:collection(key, journal.HASH)
      pair[i].after_write = function()
        batch.call("PEXPIRE", key, batch.integer(life_ms))
      end
    end
    return pair
  end

  -- `max_bytes` is that of the queue or topic.
  function repeats.open(store, keys, max_bytes)
    store:declare_counters({ "last_nonce_at" })
    return setmetatable({
      counters = store.counters,
      keys = open_pair(store, "keys", { keys[1], keys[2] }, MAX_KEY_LIFE_MS, max_bytes / 8, MAX_KEYS_BYTES),
      nonces = open_pair(store, "nonces", { keys[3], keys[4] }, MAX_NONCE_LIFE_MS, max_bytes / 32, max_bytes / 32),
      own_keys = {},
    }, Repeats)
  end

  function Repeats:pair_of(id)
    return id.remember_for_ms > MAX_NONCE_LIFE_MS and self.keys or self.nonces
  end

  -- The pair's current hash, and its other one.
  function Repeats:hashes_of(pair)
    local turn = self.counters[pair.turns] % 2
    return pair[1 + turn], pair[2 - turn]
  end

  -- Has the outcome read along with those of the call's other requests.
  function Repeats:want(id)
    for _, hash in ipairs(self:pair_of(id)) do
      hash:want(id.name)
    end
    if id.own_key then
      table.insert(self.own_keys, id.own_key)
    end
  end

  local function split(text)
    local space = string.find(text, " ", 1, true)
    return string.sub(text, 1, (space or 1) - 1), space and string.sub(text, space + 1) or ""
  end

  -- Returns the earlier outcome, if there is one, and whether the same was asked then.
  function Repeats:find(id)
    local pair = self:pair_of(id)
    local current, other = self:hashes_of(pair)
    local is_other_live = batch.now < self.counters[pair.other_until]
    local expires_at, stored = split(current:get(id.name) or is_other_live and other:get(id.name) or "")
    if (tonumber(expires_at) or 0) <= batch.now then
      self.under_own_keys = self.under_own_keys or batch.get_all(self.own_keys)
      stored = self.under_own_keys[id.own_key or ""] or ""
    end
    if stored == "" then
      return nil
    end
    local fingerprint, outcome = split(stored)
    return outcome, fingerprint == id.fingerprint
  end

  -- Like `find`, but usually free for a nonce: a resend has the time of its first try, so it cannot
  -- be later than every nonce that is stored.
  function Repeats:recall(id)
    if self:pair_of(id) == self.nonces and batch.now > self.counters.last_nonce_at then
      return nil
    end
    return self:find(id)
  end

  function Repeats:remember(id, outcome)
    local pair, counters = self:pair_of(id), self.counters
    local current, other = self:hashes_of(pair)
    local max_bytes = batch.now < counters[pair.other_until] and pair.max_bytes or pair.share_bytes
    -- At most one turn in a call, or it would empty a hash whose successor is not yet stored.
    if counters[pair.bytes] > max_bytes and not pair.has_turned then
      batch.call("UNLINK", other.key)
      other:forget_changes()
      current = other
      pair.has_turned = true
      counters[pair.turns], counters[pair.bytes] = counters[pair.turns] + 1, 0
      counters[pair.other_until], counters[pair.current_until] = counters[pair.current_until], 0
    end
    local expires_at = batch.now + id.remember_for_ms
    counters[pair.current_until] = math.max(counters[pair.current_until], expires_at)
    local value = batch.integer(expires_at) .. " " .. id.fingerprint .. " " .. outcome
    current:set(id.name, value)
    counters[pair.bytes] = counters[pair.bytes] + #value + BYTES_PER_FIELD
    if pair == self.nonces then
      counters.last_nonce_at = math.max(counters.last_nonce_at, batch.now)
    end
  end

  -- The words of an outcome, which has spaces between them.
  function repeats.words(outcome)
    local words, at = {}, 1
    while at <= #outcome do
      local space = string.find(outcome, " ", at, true) or #outcome + 1
      table.insert(words, string.sub(outcome, at, space - 1))
      at = space + 1
    end
    return words
  end
end
