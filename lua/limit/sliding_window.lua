-- Never more than the limit in any span of `per`: a log of when units were used.
--
-- The log is text, oldest first: "<ms after the entry before>:<units>," in hex. A check only
-- drops entries from its front and adds one to its end, so it is seldom read whole.
--
-- A concurrency limit is this algorithm too: `per` is the lease, and a settle takes the slot out.
local sliding_window = { letter = "s" }

do
  local ENTRY = "(%x+):(%x+),"
  local MAX_ENTRIES = 64
  -- A merged unit stays in the window for under 1/52 of `per` too long, which is under 2%.
  local FINEST_CELLS = 52

  local function read(state)
    local times, units = {}, {}
    for gap, used in string.gmatch(state.log, ENTRY) do
      local i = #times + 1
      times[i], units[i] = i == 1 and state.oldest or times[i - 1] + hex.read(gap), hex.read(used)
    end
    return times, units
  end

  local function write(state, times, units)
    local entries = {}
    for i, time in ipairs(times) do
      entries[i] = string.format("%x:%x,", time - (times[i - 1] or time), units[i])
    end
    state.log, state.entries = table.concat(entries), #entries
    state.oldest, state.newest = times[1] or state.clock, times[#times] or state.clock
  end

  -- Moves units onto the latest entry of their cell. Later is safe: it only refuses more.
  local function merge(state, cell_ms)
    local old_times, old_units = read(state)
    local times, units, last_cell = {}, {}, nil
    for i, time in ipairs(old_times) do
      local cell = math.floor(time / cell_ms)
      local at = cell == last_cell and #times or #times + 1
      times[at], units[at], last_cell = time, (units[at] or 0) + old_units[i], cell
    end
    write(state, times, units)
  end

  function sliding_window.decode(state, text)
    local oldest_age, newest_age, entries, log = string.match(text, "^(%x+) (%x+) (%x+) (.+)$")
    if log then
      state.oldest, state.newest = state.clock - hex.read(oldest_age), state.clock - hex.read(newest_age)
      state.log, state.entries = log, hex.read(entries)
    else
      state.log, state.entries, state.used = "", 0, 0
    end
  end

  local function to_text(state)
    return string.format("%x %x %x ", state.clock - state.oldest, state.clock - state.newest, state.entries)
      .. state.log
  end

  function sliding_window.encode(state, rule, max_bytes)
    if state.entries == 0 then
      return ""
    end
    -- Only a limit in the billions over weeks needs more than the first round.
    for cells = FINEST_CELLS, 13, -13 do
      local text = state.entries <= MAX_ENTRIES and to_text(state)
      if text and #text <= max_bytes then
        return text
      end
      merge(state, math.ceil(rule.per_ms / cells))
    end
    return to_text(state)
  end

  function sliding_window.advance(state, rule, to)
    while state.entries > 0 and state.oldest + rule.per_ms <= to do
      local units, rest_at, gap = string.match(state.log, "^%x+:(%x+),()(%x+)")
      if gap and state.newest + rule.per_ms > to then
        state.used, state.oldest = math.max(0, state.used - hex.read(units)), state.oldest + hex.read(gap)
        state.log, state.entries = string.sub(state.log, rest_at), state.entries - 1
      else
        sliding_window.decode(state, "")
      end
    end
  end

  function sliding_window.charge(state, units)
    if state.entries == 0 then
      state.oldest, state.newest = state.clock, state.clock
    end
    state.log = state.log .. string.format("%x:%x,", state.clock - state.newest, units)
    state.newest, state.entries = state.clock, state.entries + 1
  end

  function sliding_window.refund(state, refunded)
    local times, units = read(state)
    while #units > 0 and refunded >= units[#units] do
      refunded = refunded - table.remove(units)
      table.remove(times)
    end
    if #units > 0 then
      units[#units] = units[#units] - refunded
    end
    write(state, times, units)
  end

  -- A merge can have moved the units later, so they are in the first entry from `charged_at` on.
  function sliding_window.cancel(state, rule, wanted, charged_at)
    if charged_at + rule.per_ms <= state.clock then
      return 0
    end
    local old_times, old_units = read(state)
    local times, units, cancelled, found_at = {}, {}, 0, nil
    for i, time in ipairs(old_times) do
      found_at = found_at or time >= charged_at and time
      local taken = time == found_at and math.min(wanted - cancelled, old_units[i]) or 0
      cancelled = cancelled + taken
      if taken < old_units[i] then
        table.insert(times, time)
        table.insert(units, old_units[i] - taken)
      end
    end
    write(state, times, units)
    return cancelled
  end

  -- How long until this many of the used units are free again.
  function sliding_window.wait(state, rule, wanted)
    local used_at = wanted == 1 and state.oldest or state.newest
    if wanted > 1 and wanted < state.used then
      local times, units = read(state)
      for i, time in ipairs(times) do
        wanted, used_at = wanted - units[i], time
        if wanted <= 0 then
          break
        end
      end
    end
    return used_at + rule.per_ms - state.clock
  end
end
