-- Keeps a refused subject refused, for twice as long each time that it recurs within a day.
local lockout = {}

do
  local DAY_MS = 86400000
  local LONGEST_MS = 30 * DAY_MS

  function lockout.is_on(state, rule)
    return rule.lockout_ms ~= nil and state.clock < state.locked_until
  end

  -- Until when the next lockout would count as a repeat.
  function lockout.remembered_until(state)
    return state.lockouts > 0 and state.locked_until + DAY_MS or 0
  end

  function lockout.start(state, rule)
    local earlier = state.clock < lockout.remembered_until(state) and math.min(state.lockouts, 32) or 0
    state.locked_until = state.clock + math.min(rule.lockout_ms * 2 ^ earlier, LONGEST_MS)
    state.lockouts = earlier + 1
  end
end
