-- The buffer: one hash with a field for each key that D1 may not be up to date on.
--
--   <counter>:<key>   "@<born><version><changed at><is public> <sum> <hour>:<sum>... <day>=<visitors>..."
--
-- A value holds everything that was added since it was born, and D1 remembers how much of that it
-- has. So a flush can repeat any step, and needs no write here. docs/internals/formats-counters.md
-- describes the fields that start with "#".
local buffer = {}

do
  local STATE = {
    "#life",
    "#version",
    "#folded",
    "#scan",
    "#announced",
    "#keys",
    "#bytes",
    "#redo",
    "#marks",
    "#marks_version",
    "#marks_count",
    "#marks_trimmed_at",
    "#upgraded_at",
    "#settled",
    "#batch",
    "#rows",
  }
  local ZERO = "0000000000000"
  local MAX_SUM = 2 ^ 53
  -- What Redis spends on a field besides its text.
  local FIELD_OVERHEAD = 64
  -- So many fields and the state fit one command, which a stopped script cannot split.
  local FIELDS_AT_ONCE = 450
  local Buffer = {}
  Buffer.__index = Buffer

  function Buffer:number(name)
    return batch.match_number(self.values[name], "^%d+$") or 0
  end

  function Buffer:set_state(name, value)
    self.values[name], self.state[name] = value, value
  end

  -- Redis's own clock puts lives in order, whatever the Workers' clocks say.
  local function new_life()
    local ok, time = pcall(batch.call, "TIME")
    return string.format("%016.0f", ok and tonumber(time[1]) * 1000000 + tonumber(time[2]) or batch.now * 1000)
  end

  -- Reads the state and `fields` with one command.
  function buffer.open(key, fields)
    local self = setmetatable({ key = key, values = {}, state = {}, changed = {}, is_changed = {} }, Buffer)
    local values, names = self.values, {}
    for _, list in ipairs({ STATE, fields }) do
      for _, name in ipairs(list) do
        if values[name] == nil then
          values[name], names[#names + 1] = false, name
        end
      end
    end
    for i, value in ipairs(batch.call_sliced("HMGET", key, names)) do
      values[names[i]] = value
    end
    for field, value in string.gmatch(values["#redo"] or "", "([^\n]+)\n([^\n]+)\n") do
      values[field], self.is_changed[field], self.changed[#self.changed + 1] = value, true, field
    end
    if not string.match(values["#life"] or "", "^%d+$") then
      -- Only the first release wrote `#settled`.
      self:set_state("#life", values["#settled"] and "000" .. ZERO or new_life())
      self:set_state("#upgraded_at", values["#settled"] and batch.integer(batch.now) or "0")
    end
    self.keys, self.bytes = self:number("#keys"), self:number("#bytes")
    self.stored_version = string.format("%013.0f", self:number("#version"))
    -- The time keeps versions rising if a failover puts Redis back to an earlier state.
    self.version = string.format("%013.0f", math.max(self:number("#version") + 1, batch.now))
    return self
  end

  -- A value's parts. The first release wrote no header. A damaged value gives nothing.
  function buffer.split(value)
    if not value then
      return nil
    elseif string.sub(value, 1, 1) == "@" and string.sub(value, 42, 42) == " " then
      return string.sub(value, 2, 14), string.sub(value, 42), string.sub(value, 28, 40), string.sub(value, 41, 41)
    elseif string.match(value, "^%-?%d+[%d :-]*$") then
      return ZERO, " " .. value, ZERO, "1"
    end
    return nil
  end

  -- Where the entry that starts with `label` has its text. Without one, the label is appended.
  local function find_entry(entries, label)
    local _, label_end = string.find(entries, label, 1, true)
    if not label_end then
      return entries .. label, "", ""
    end
    local next_start = string.find(entries, " ", label_end + 1, true) or #entries + 1
    local text = string.sub(entries, label_end + 1, next_start - 1)
    return string.sub(entries, 1, label_end), text, string.sub(entries, next_start)
  end

  -- The label of the sum is " ", and that of an hour " <hour>:".
  function buffer.increase(entries, label, by)
    local before, text, after = find_entry(entries, label)
    local sum = math.max(-MAX_SUM, math.min(MAX_SUM, (tonumber(text) or 0) + by))
    return before .. batch.integer(sum) .. after
  end

  -- The label of a day's visitors is " <day>=".
  function buffer.append(entries, label, visitors)
    local before, text, after = find_entry(entries, label)
    return before .. text .. visitors .. after
  end

  function buffer.size(field, value)
    return value and #field + #value + FIELD_OVERHEAD or 0
  end

  function Buffer:put(field, born, entries, changed_at, is_public)
    local old, value = self.values[field], "@" .. born .. self.version .. changed_at .. is_public .. entries
    if old then
      self.bytes = self.bytes + #value - #old
    else
      self.keys, self.bytes = self.keys + 1, self.bytes + buffer.size(field, value)
    end
    self.values[field] = value
    if not self.is_changed[field] then
      self.is_changed[field], self.changed[#self.changed + 1] = true, field
    end
  end

  -- Deletes at once, which even a full Redis allows.
  function Buffer:delete(fields)
    for _, field in ipairs(fields) do
      if self.values[field] then
        self.keys, self.bytes = self.keys - 1, self.bytes - buffer.size(field, self.values[field])
        self.values[field] = false
      end
    end
    batch.call_sliced("HDEL", self.key, fields)
  end

  -- Writes every change, or none. What does not fit the first command goes into it as `#redo`,
  -- which the next script finishes if this one is stopped.
  function Buffer:commit()
    local first, rest = {}, {}
    for i, field in ipairs(self.changed) do
      local words = i <= FIELDS_AT_ONCE and first or rest
      if self.values[field] then
        local count = #words
        words[count + 1], words[count + 2] = field, self.values[field]
      end
    end
    if #self.changed > 0 then
      self:set_state("#version", self.version)
      self:set_state("#redo", #rest > 0 and batch.join(rest, "\n") .. "\n" or "")
    end
    for name, count in pairs({ ["#keys"] = self.keys, ["#bytes"] = self.bytes }) do
      if count ~= self:number(name) then
        self:set_state(name, batch.integer(math.max(0, count)))
      end
    end
    for name, value in pairs(self.state) do
      local count = #first
      first[count + 1], first[count + 2] = name, value
    end
    batch.call_sliced("HSET", self.key, first)
    self.stored_version = self.state["#version"] or self.stored_version
    self.state, self.changed, self.is_changed = {}, {}, {}
    if #rest > 0 then
      rest[#rest + 1] = "#redo"
      rest[#rest + 1] = ""
      batch.call_sliced("HSET", self.key, rest)
    end
  end
end
