-- Hashes and sorted sets, read and written with one command each however many names a call touches.
local hashes = {
  HASH = { read = "HMGET", write = "HSET", remove = "HDEL" },
  SORTED = { read = "ZMSCORE", write = "ZADD", remove = "ZREM" },
  -- An absent name has the value false.
  Collection = {},
}

do
  local Collection = hashes.Collection
  Collection.__index = Collection

  function hashes.open(key, kind)
    return setmetatable({ key = key, kind = kind, values = {}, wanted = {}, changed = {} }, Collection)
  end

  -- Has `name` read along with the next name that is needed.
  function Collection:want(name)
    if name and self.values[name] == nil then
      self.wanted[name] = true
    end
  end

  function Collection:get(name)
    local values = self.values
    if values[name] == nil then
      self.wanted[name] = true
      local names = {}
      for wanted in pairs(self.wanted) do
        names[#names + 1] = values[wanted] == nil and wanted or nil
      end
      self.wanted = {}
      for i, value in ipairs(batch.call_sliced(self.kind.read, self.key, names)) do
        values[names[i]] = value
      end
    end
    return values[name]
  end

  function Collection:set(name, value)
    value = type(value) == "number" and batch.integer(value) or value
    if self.values[name] ~= value then
      self.values[name], self.changed[name] = value, true
    end
  end

  -- Writes what was set. Returns the names that were set to false, which the caller removes.
  function Collection:write()
    local words, gone = {}, {}
    for name in pairs(self.changed) do
      local value = self.values[name]
      if not value then
        gone[#gone + 1] = name
      elseif self.kind == hashes.HASH then
        words[#words + 1], words[#words + 2] = name, value
      else
        words[#words + 1], words[#words + 2] = value, name
      end
    end
    self.changed = {}
    batch.call_sliced(self.kind.write, self.key, words)
    return gone
  end

  -- The rest is for a script that names its hashes by key, and removes nothing this way.
  local by_key = {}

  local function at(key)
    by_key[key] = by_key[key] or hashes.open(key, hashes.HASH)
    return by_key[key]
  end

  for _, method in ipairs({ "want", "get", "set" }) do
    hashes[method] = function(key, field, value)
      return Collection[method](at(key), field, value)
    end
  end

  function hashes.number(key, field)
    return batch.match_number(hashes.get(key, field), "^%d+$") or 0
  end

  function hashes.increase(key, field, by)
    hashes.set(key, field, math.max(0, hashes.number(key, field) + by))
  end

  function hashes.save()
    for _, hash in pairs(by_key) do
      hash:write()
    end
  end
end
