-- Where a subject stands.
local standing = {}

local MAX_WAIT_MS = 3660 * 86400000

-- Until `units` fit: 0 if they do now, and -1 if they never can. It counts from the caller's
-- time, which can be behind the state's.
function standing.wait(subject, units)
  local state, rule = subject.state, subject.rule
  if units > rule.capacity then
    return -1
  end
  local wait_ms = usage.wait(state, rule, units)
  if lockout.is_on(state, rule) then
    wait_ms = math.max(wait_ms, state.locked_until - state.clock)
  end
  return wait_ms > 0 and math.min(wait_ms + state.clock - batch.now, MAX_WAIT_MS) or 0
end

function standing.of(subject)
  local is_locked_out = lockout.is_on(subject.state, subject.rule)
  local remaining = is_locked_out and 0 or math.max(0, usage.free(subject.state, subject.rule))
  local reset_ms = math.max(0, standing.wait(subject, remaining + 1))
  return { subject.rule.limit, remaining, reset_ms, subject.result, is_locked_out, subject.is_found }
end
