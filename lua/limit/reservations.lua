-- The reservations of one subject that are not yet settled. A settle removes its entry, which is
-- what makes a second settle do nothing.
--
-- They are text, oldest first. Every entry has the same length: "<id>=<charged at><ends at><period>",
-- with 12, 11, 11 and 4 hex digits.
local reservations = {}

do
  local ENTRY_BYTES = 39
  local MAX_BYTES = 10000 * ENTRY_BYTES
  -- Keeps one operation short. It adds at most one entry, so the rest soon follow.
  local MAX_DROPPED = 100

  local function ends_at(text, entry_at)
    return hex.read(string.sub(text, entry_at + 24, entry_at + 34))
  end

  -- When the last of them can no longer be settled.
  function reservations.last_until(state)
    local text = state.reservations
    return #text >= ENTRY_BYTES and ends_at(text, #text - ENTRY_BYTES + 1) or 0
  end

  -- Notes units that have just been charged, and forgets entries that are too old or too many.
  function reservations.add(state, id, life_ms)
    local entry = string.format("%s=%011x%011x%04x", id, state.clock, state.clock + life_ms, state.period)
    local text, first = state.reservations .. entry, 1
    for _ = 1, MAX_DROPPED do
      if #text - first < MAX_BYTES and ends_at(text, first) > state.clock then
        break
      end
      first = first + ENTRY_BYTES
    end
    state.reservations = string.sub(text, first)
  end

  -- Replaces the `reserved` units with `cost`. Returns false if the reservation is not open.
  function reservations.settle(state, rule, id, reserved, cost)
    local text = state.reservations
    local at = string.find(text, id .. "=", 1, true)
    if not at or ends_at(text, at) <= state.clock then
      return false
    end
    state.reservations = string.sub(text, 1, at - 1) .. string.sub(text, at + ENTRY_BYTES)
    if cost > reserved then
      usage.charge(state, cost - reserved)
    elseif cost < reserved and hex.read(string.sub(text, at + 35, at + 38)) == state.period then
      usage.cancel(state, rule, reserved - cost, hex.read(string.sub(text, at + 13, at + 23)))
    end
    return true
  end
end
