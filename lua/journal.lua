-- Changes several Redis keys as one step, and with few billed commands.
--
-- Redis may stop a script after any command, and undoes nothing. So a script changes its hashes and
-- sorted sets in memory, and `commit` stores all the changes with one HSET, as the `journal` field
-- of a main hash. Every read looks in the journal first. When the journal has grown, `flush` moves
-- it to the real keys, which is safe to repeat.
--
-- The main hash also has counters, which are plain fields that the same HSET writes.
local journal = {
  HASH = { read = "HMGET", write = "HSET", remove = "HDEL" },
  SORTED = { read = "ZMSCORE", write = "ZADD", remove = "ZREM" },
  -- Later than any time, and higher than any id.
  NEVER = 2 ^ 53,
  -- Every call reads and writes the whole journal, so it is kept this small.
  MAX_ENTRIES = 32,
  MAX_BYTES = 16384,
}

do
  -- An entry is a collection's letter, a name, this, and a value, which is empty for a removal.
  -- Neither JSON nor a digest can hold this character.
  local SEPARATOR = "\1"
  local Journal, Collection = {}, {}
  Journal.__index, Collection.__index = Journal, Collection

  function journal.is_redis_full(cause)
    local text = type(cause) == "table" and cause.err or tostring(cause)
    return string.find(text, "capacity quota", 1, true) or string.find(text, "OOM command", 1, true)
  end

  -- `fields` is the collection of the main hash's other fields.
  function journal.open(key)
    local self = setmetatable({ key = key, collections = {}, counters = {}, saved = {}, bytes = 0 }, Journal)
    self.fields = self:collection(key, journal.HASH)
    return self
  end

  -- Stored journals name a collection by the order of these calls, so that order must not change.
  function Journal:collection(key, kind)
    local collection = { journal = self, key = key, kind = kind, values = {}, wanted = {}, pending = {}, count = 0 }
    collection.letter = string.char(97 + #self.collections)
    table.insert(self.collections, collection)
    return setmetatable(collection, Collection)
  end

  function Journal:declare_counters(names)
    for _, name in ipairs(names) do
      self.counters[name] = 0
      self.fields:want(name)
    end
  end

  -- Reads the journal, the counters and the fields that are wanted so far, with one command.
  function Journal:load()
    local text, at = self.fields:get("journal") or "", 1
    for name in pairs(self.counters) do
      local number = tonumber(self.fields:get(name) or "") or 0
      self.counters[name], self.saved[name] = number, number
    end
    while at < #text do
      local middle = string.find(text, SEPARATOR, at, true)
      local last = middle and middle < #text and string.find(text, SEPARATOR, middle + 1, true)
      local collection = last and self.collections[string.byte(text, at) - 96]
      if not collection then
        break
      end
      collection:set(string.sub(text, at + 1, middle - 1), last > middle + 1 and string.sub(text, middle + 1, last - 1))
      at = last + 1
    end
    self.text, self.is_changed = string.sub(text, 1, at - 1), false
  end

  function Journal:entries()
    local count = 0
    for _, collection in ipairs(self.collections) do
      count = count + collection.count
    end
    return count
  end

  function Journal:is_long()
    return self:entries() > journal.MAX_ENTRIES or self.bytes > journal.MAX_BYTES
  end

  -- Runs a function that writes. If Redis is full, the optional `self.make_room()` deletes something
  -- and says whether to try again.
  function Journal:write(write, ...)
    while true do
      local ok, result = pcall(write, ...)
      if ok then
        return result
      elseif not (journal.is_redis_full(result) and self.make_room and self.make_room()) then
        error(result, 0)
      end
    end
  end

  -- The one command that makes the changes count. `extra` lists other fields and values to write.
  function Journal:commit(extra)
    local words = extra or {}
    for name, number in pairs(self.counters) do
      if number ~= self.saved[name] then
        table.insert(words, name)
        table.insert(words, batch.integer(number))
        self.saved[name] = number
      end
    end
    if self.is_changed then
      local entries, count = {}, 0
      for _, collection in ipairs(self.collections) do
        local letter, values = collection.letter, collection.values
        for name in pairs(collection.pending) do
          count = count + 1
          entries[count] = letter .. name .. SEPARATOR .. (values[name] or "") .. SEPARATOR
        end
      end
      self.text, self.is_changed = batch.join(entries, ""), false
      table.insert(words, "journal")
      table.insert(words, self.text)
    end
    self:write(batch.call_sliced, "HSET", self.key, words)
  end

  -- Moves what was committed to the real keys. Removals go first, since they make room, except that
  -- those of the main hash share the last command with the journal's own.
  function Journal:flush()
    for i = 2, #self.collections do
      self.collections[i]:remove_now()
    end
    for _, collection in ipairs(self.collections) do
      if collection:write_now(collection.pending) and collection.after_write then
        collection.after_write()
      end
    end
    self.fields:remove_now(self.text ~= "" and "journal" or nil)
    for _, collection in ipairs(self.collections) do
      collection.pending, collection.count = {}, 0
    end
    self.text, self.bytes = "", 0
  end

  -- For the end of a script, whose changes are committed. A full Redis only puts the flush off.
  function Journal:try_flush()
    local ok, cause = pcall(self.flush, self)
    if not ok and not journal.is_redis_full(cause) then
      error(cause, 0)
    end
  end

  -- Has `name` read along with the next name that is needed.
  function Collection:want(name)
    if name and self.values[name] == nil then
      self.wanted[name] = true
    end
  end

  -- False for a name that is absent. `is_only_in_journal` says that the real key holds nothing.
  function Collection:get(name)
    local values = self.values
    if values[name] == nil and not self.is_only_in_journal then
      self.wanted[name] = true
      local names, count = {}, 0
      for wanted in pairs(self.wanted) do
        if values[wanted] == nil then
          count = count + 1
          names[count] = wanted
        end
      end
      self.wanted = {}
      for i, value in ipairs(batch.call_sliced(self.kind.read, self.key, names)) do
        values[names[i]] = value
      end
    end
    return values[name] or false
  end

  -- `value` is text, or false to remove the name.
  function Collection:set(name, value)
    if not self.pending[name] then
      self.pending[name], self.count = true, self.count + 1
    end
    self.values[name] = value
    self.journal.is_changed = true
    self.journal.bytes = self.journal.bytes + (value and #value or 0)
  end

  function Collection:forget_changes()
    self.journal.is_changed = self.journal.is_changed or self.count > 0
    self.values, self.pending, self.count = {}, {}, 0
  end

  function Collection:remove_now(last_name)
    local names, count, values = {}, 0, self.values
    for name in pairs(self.pending) do
      if not values[name] then
        count = count + 1
        names[count] = name
      end
    end
    names[count + 1] = last_name
    batch.call_sliced(self.kind.remove, self.key, names)
  end

  -- Writes the values of a set of names to the real key, and says whether there were any.
  function Collection:write_now(names)
    local words, count, values = {}, 0, self.values
    local is_hash = self.kind == journal.HASH
    for name in pairs(names) do
      local value = values[name]
      if value then
        words[count + 1] = is_hash and name or value
        words[count + 2] = is_hash and value or name
        count = count + 2
      end
    end
    self.journal:write(batch.call_sliced, self.kind.write, self.key, words)
    return count > 0
  end

  -- Keeps large new values out of the journal by writing them before the commit. Until that
  -- commit the stored journal lists them as removed, so a stopped script leaves nothing behind.
  function Collection:write_ahead(names)
    local owner, removals = self.journal, {}
    for name in pairs(names) do
      table.insert(removals, self.letter .. name .. SEPARATOR .. SEPARATOR)
      self.pending[name], self.count = nil, self.count - 1
      owner.bytes = owner.bytes - #self.values[name]
    end
    batch.call("HSET", owner.key, "journal", owner.text .. batch.join(removals, ""))
    self:write_now(names)
  end

  local function is_before(one, other)
    return one.score < other.score or (one.score == other.score and one.name < other.name)
  end

  -- The first `limit` members of a sorted set whose scores are `min` or more, as {name, score}.
  function Collection:first(limit, min)
    local found, pending = {}, self.pending
    if not self.is_only_in_journal then
      local from, count = min and batch.integer(min) or "-inf", batch.integer(limit + self.count)
      local reply = batch.call("ZRANGEBYSCORE", self.key, from, "+inf", "WITHSCORES", "LIMIT", "0", count)
      for i = 1, #reply, 2 do
        if not pending[reply[i]] then
          table.insert(found, { name = reply[i], score = tonumber(reply[i + 1]) })
        end
      end
    end
    local stored = #found
    for name in pairs(pending) do
      local score = tonumber(self.values[name] or "")
      if score and score >= (min or 0) then
        table.insert(found, { name = name, score = score })
      end
    end
    if #found > stored then
      table.sort(found, is_before)
    end
    while #found > limit do
      table.remove(found)
    end
    return found
  end
end
