-- What one subject has used of one limit. docs/internals/formats-limits.md gives the stored text.
--
-- An algorithm is a table of functions over a `state` with a `clock` and the units `used`:
--   letter           not a function: marks the stored text as this algorithm's
--   decode, encode   its own part of the stored text
--   advance          frees what time has freed
--   charge, refund   take note of units, just before `used` changes
--   cancel           optional: takes out units that were charged at a given time, and says how many
--   wait             how long until so many of the used units are free
-- A new one goes in `algorithms` below, and in `usage.rs`, which counts during an outage.
local usage = {}

do
  local MAX_LINE_BYTES = 1000
  -- However far a key is overdrawn, its sums stay exact in a double.
  local MAX_USED = 10 ^ 15
  local algorithms = { s = sliding_window, t = token_bucket, f = fixed_window }

  function usage.algorithm(letter)
    return algorithms[letter]
  end

  function usage.charge(state, units)
    units = math.min(units, MAX_USED - state.used)
    if units > 0 then
      -- Whatever was charged before `used` was last 0 is no longer there to be given back.
      if state.used == 0 then
        state.period = (state.period + 1) % 65536
      end
      state.algorithm.charge(state, units)
      state.used = state.used + units
    end
  end

  -- Gives back the latest units. Returns how many of them were not in use.
  function usage.refund(state, wanted)
    local units = math.min(wanted, state.used)
    state.algorithm.refund(state, units)
    state.used = state.used - units
    return wanted - units
  end

  -- Gives back units that were charged at `charged_at`, as far as they still count.
  function usage.cancel(state, rule, units, charged_at)
    if state.algorithm.cancel then
      state.used = math.max(0, state.used - state.algorithm.cancel(state, rule, units, charged_at))
    else
      usage.refund(state, units)
    end
  end

  -- A grant is prepaid units that one isolate may spend from memory. They count as taken at once,
  -- and are charged when the grant ends, the last moment at which they could be spent.
  -- All grants last equally long, so appending keeps them in the order in which they end.
  function usage.add_grant(state, id, span_ms, units)
    state.grants[#state.grants + 1] = { id = id, ends_at = state.clock + span_ms, units = units }
    state.prepaid = state.prepaid + units
  end

  -- Ends a grant, and charges what was spent of it: all, unless `spent` says less.
  -- Returns false if it has ended already.
  function usage.end_grant(state, id, spent)
    for i, grant in ipairs(state.grants) do
      if grant.id == id then
        table.remove(state.grants, i)
        local units = math.min(spent or grant.units, grant.units)
        local refunded = math.min(units, state.early_refund)
        state.prepaid, state.early_refund = state.prepaid - grant.units, state.early_refund - refunded
        usage.charge(state, units - refunded)
        return true
      end
    end
    return false
  end

  local function decode_usage(state, line)
    local letter, clock, used, own, grants = string.match(line, "^(%a)|(%x+)|(%x+)|([^|]*)|(.*)$")
    if not letter or #clock > 12 then
      return state.algorithm.decode(state, "")
    end
    state.clock = hex.read(clock)
    if letter == state.algorithm.letter then
      state.used = hex.read(used)
      state.algorithm.decode(state, own)
    else
      -- A change of algorithm keeps what was used.
      state.algorithm.decode(state, "")
      usage.charge(state, hex.read(used))
    end
    for id, left, units in string.gmatch(grants, "(%x+):(%x+):(%x+),") do
      usage.add_grant(state, id, hex.read(left), hex.read(units))
    end
  end

  local function decode_extras(state, text)
    local refund, locked_until, lockouts, period, rest_at = string.match(text, "^(%x+) (%x+) (%x+) (%x+) ()")
    if refund then
      state.early_refund, state.period = hex.read(refund), hex.read(period)
      state.locked_until, state.lockouts = hex.read(locked_until), hex.read(lockouts)
      state.reservations = string.sub(text, rest_at)
    end
  end

  -- A missing or unreadable value is a subject that has used nothing.
  function usage.decode(text, rule)
    local state = {
      algorithm = rule.algorithm,
      clock = batch.now,
      used = 0,
      period = 0,
      grants = {},
      prepaid = 0,
      -- Refunds of units that an isolate has spent from its grant but not yet reported.
      early_refund = 0,
      locked_until = 0,
      lockouts = 0,
      reservations = "",
    }
    local break_at = text and string.find(text, "\n", 1, true)
    decode_usage(state, break_at and string.sub(text, 1, break_at - 1) or text or "")
    if break_at then
      decode_extras(state, string.sub(text, break_at + 1))
    end
    return state
  end

  function usage.encode(state, rule)
    local grants = "|"
    for _, grant in ipairs(state.grants) do
      grants = grants .. string.format("%s:%x:%x,", grant.id, grant.ends_at - state.clock, grant.units)
    end
    local head = string.format("%s|%x|%x|", state.algorithm.letter, state.clock, state.used)
    local line = head .. state.algorithm.encode(state, rule, MAX_LINE_BYTES - #head - #grants) .. grants
    if state.early_refund == 0 and state.lockouts == 0 and state.reservations == "" then
      return line
    end
    local extras = string.format("\n%x %x %x %x ", state.early_refund, state.locked_until, state.lockouts, state.period)
    return line .. extras .. state.reservations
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
      usage.end_grant(state, state.grants[1].id)
    end
    state.early_refund = math.min(state.early_refund, state.prepaid)
    step(state, rule, to)
  end

  -- Negative if the key is overdrawn, or its limit was lowered.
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
    -- Prepaid units must come free too, so look at a copy in which every grant has ended.
    local later = {}
    for name, value in pairs(state) do
      later[name] = value
    end
    later.grants = { unpack(state.grants) }
    usage.advance(later, rule, state.grants[#state.grants].ends_at)
    return later.clock - state.clock + usage.wait(later, rule, units)
  end
end
