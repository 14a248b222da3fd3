-- Marks: notes that a visit was counted or that a call was run, all in one sorted set.
--
-- A score is the minute at which the mark may be removed, times 2^26, plus a small number that the
-- mark carries. New marks are first committed to the buffer as `#marks`, with the adds that they
-- stand for. The member "#version" tells the next script whether they then reached the set.
local marks = { SLOTS = 2 ^ 26 }

do
  -- About 45 MB. Past it, anonymous visits leave no mark.
  local MAX_MARKS = 400000
  local MINUTE_MS = 60000
  local Marks = {}
  Marks.__index = Marks

  -- Reads `names` with one command.
  function marks.open(key, pending, names)
    local self = setmetatable({ key = key, pending = pending, scores = {}, new = {}, backup = {} }, Marks)
    names[#names + 1] = "#version"
    for i, score in ipairs(batch.call_sliced("ZMSCORE", key, names)) do
      self.scores[names[i]] = score and tonumber(score)
    end
    -- The last commit's marks never reached the set, so they go along with this one's.
    if -(self.scores["#version"] or 0) ~= pending:number("#marks_version") then
      for score, name in string.gmatch(pending.values["#marks"] or "", "(%d+) ([^ #]+)") do
        local count = #self.new
        self.scores[name], self.new[count + 1], self.new[count + 2] = tonumber(score), score, name
      end
    end
    self.count = pending:number("#marks_count")
    if self.count >= MAX_MARKS and batch.now >= pending:number("#marks_trimmed_at") + MINUTE_MS then
      batch.call("ZREMRANGEBYSCORE", key, "0", batch.integer(math.floor(batch.now / MINUTE_MS) * marks.SLOTS - 1))
      self.count = batch.call("ZCARD", key)
      pending:set_state("#marks_count", batch.integer(self.count))
      pending:set_state("#marks_trimmed_at", batch.integer(batch.now))
    end
    return self
  end

  -- The number that the mark carries, if there is such a mark.
  function Marks:get(name)
    local score = self.scores[name]
    return score and score % marks.SLOTS
  end

  -- A mark that `is_backup` reaches the set only if this script is stopped before its end.
  function Marks:set(name, number, life_ms, is_anonymous, is_backup)
    local score = math.ceil((batch.now + life_ms) / MINUTE_MS) * marks.SLOTS + number
    self.scores[name] = score
    if not is_anonymous or self.count < MAX_MARKS then
      local words = is_backup and self.backup or self.new
      local count = #words
      words[count + 1], words[count + 2] = batch.integer(score), name
      self.count = self.count + 1
    end
  end

  -- Commits the buffer with the new marks, calls `between`, and then puts the marks in the set.
  function Marks:commit(between)
    local pending, new = self.pending, self.new
    local has_marks = #new + #self.backup > 0
    if has_marks then
      new[#new + 1] = "-" .. pending.version
      new[#new + 1] = "#version"
      pending:set_state("#marks", batch.join(self.backup, " ") .. " " .. batch.join(new, " "))
      pending:set_state("#marks_version", pending.version)
      pending:set_state("#marks_count", batch.integer(self.count))
      pending:set_state("#version", pending.version)
    end
    pending:commit()
    -- The adds are counted by now, so a failure here must not report them as failed.
    pcall(function()
      if between then
        between()
      end
      batch.call_sliced("ZADD", self.key, has_marks and new or {})
    end)
  end
end
