-- What one subject has used of one limit, stored as one string of at most 1 KB:
--
--   <algorithm's letter>|<clock>|<used>|<algorithm's text>|<grants>
--
-- A grant, "<id>:<ms left>:<units>,", is units that an isolate may spend from memory. They count
-- as taken at once, and are charged when the grant ends, the last moment they could be spent.
local usage = { max_grants = 16 }

do
  local MAX_BYTES = 1000
  local algorithms = { s = sliding_window, t = token_bucket, f = fixed_window }

  function usage.algorithm(letter)
    return algorithms[letter]
  end

  function usage.charge(state, units)
    if units > 0 then
      state.algorithm.charge(state, units)
      state.used = state.used + units
    end
  end

  function usage.refund(state, units)
    units = math.min(units, state.used)
    state.algorithm.refund(state, units)
    state.used = state.used - units
  end

  -- A missing or unreadable value is a subject that has used nothing.
  function usage.decode(text, rule)
    local letter, clock, used, own, grants = string.match(text or "", "^(%a)|(%x+)|(%x+)|(.-)|(.*)$")
    local state = { algorithm = rule.algorithm, clock = batch.now, used = 0, grants = {}, prepaid = 0 }
    if not letter or #clock > 12 or #used > 13 then
      rule.algorithm.decode(state, "")
      return state
    end
    state.clock = tonumber(clock, 16)
    if letter == rule.algorithm.letter then
      state.used = tonumber(used, 16)
      rule.algorithm.decode(state, own)
    else
      -- A change of algorithm keeps what was used.
      rule.algorithm.decode(state, "")
      usage.charge(state, tonumber(used, 16))
    end
    for id, left, units in string.gmatch(grants, "(%x+):(%x+):(%x+),") do
      usage.add_grant(state, id, tonumber(left, 16) or 0, tonumber(units, 16) or 0)
    end
    return state
  end

  function usage.encode(state, rule)
    local grants = "|"
    for _, grant in ipairs(state.grants) do
      grants = grants .. string.format("%s:%x:%x,", grant.id, grant.ends_at - state.clock, grant.units)
    end
    local head = string.format("%s|%x|%x|", state.algorithm.letter, state.clock, state.used)
    return head .. state.algorithm.encode(state, rule, MAX_BYTES - #head - #grants) .. grants
  end

  -- All grants last equally long, so appending keeps them in the order in which they end.
  function usage.add_grant(state, id, span_ms, units)
    state.grants[#state.grants + 1] = { id = id, ends_at = state.clock + span_ms, units = units }
    state.prepaid = state.prepaid + units
  end

  -- Returns the grant's units, or nil if it has ended.
  function usage.remove_grant(state, id)
    for i, grant in ipairs(state.grants) do
      if grant.id == id then
        state.prepaid = state.prepaid - table.remove(state.grants, i).units
        return grant.units
      end
    end
  end

  local function step(state, rule, to)
    -- An isolate with a slow clock must not turn time back.
    to = math.max(to, state.clock)
    state.algorithm.advance(state, rule, to)
    state.clock = to
  end

  function usage.advance(state, rule, to)
    while state.grants[1] and state.grants[1].ends_at <= to do
      step(state, rule, state.grants[1].ends_at)
      usage.charge(state, usage.remove_grant(state, state.grants[1].id))
    end
    step(state, rule, to)
  end

  -- Negative after the limit was lowered.
  function usage.free(state, rule)
    return rule.capacity - state.used - state.prepaid
  end

  -- Milliseconds from the state's clock until `units` are free, if grants are spent in full.
  function usage.wait(state, rule, units)
    local missing = units - usage.free(state, rule)
    if missing <= 0 then
      return 0
    elseif missing <= state.used then
      return state.algorithm.wait(state, rule, missing)
    end
    local later = {}
    for name, value in pairs(state) do
      later[name] = value
    end
    later.grants = { unpack(state.grants) }
    usage.advance(later, rule, state.grants[#state.grants].ends_at)
    return later.clock - state.clock + usage.wait(later, rule, units)
  end
end
