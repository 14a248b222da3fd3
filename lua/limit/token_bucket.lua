-- At most `burst` + rate x time. `used` is the whole tokens missing from the bucket, and
-- `credit` is the part of one that has come back, in steps of 1/per_ms, so nothing is rounded.
local token_bucket = { letter = "t" }

do
  -- The quotient and remainder of a * b / divisor, also where a * b is past 2^53.
  local function multiply_divide(a, b, divisor)
    if a * b < 2 ^ 53 then
      local remainder = math.fmod(a * b, divisor)
      return (a * b - remainder) / divisor, remainder
    end
    local quotient, remainder = multiply_divide(a, math.floor(b / 2), divisor)
    local carried = 2 * remainder + a * math.fmod(b, 2)
    remainder = math.fmod(carried, divisor)
    return 2 * quotient + (carried - remainder) / divisor, remainder
  end

  function token_bucket.decode(state, text)
    state.credit = hex.read(text)
  end

  function token_bucket.encode(state)
    return string.format("%x", state.credit)
  end

  function token_bucket.advance(state, rule, to)
    local refilled, credit = multiply_divide(to - state.clock, rule.limit, rule.per_ms)
    -- The stored credit can be too large if `per` was shortened.
    state.credit = credit + math.min(state.credit, rule.per_ms - 1)
    if state.credit >= rule.per_ms then
      refilled, state.credit = refilled + 1, state.credit - rule.per_ms
    end
    state.used = state.used - refilled
    if state.used <= 0 then
      state.used, state.credit = 0, 0
    end
  end

  function token_bucket.charge() end

  function token_bucket.refund(state, units)
    if units == state.used then
      state.credit = 0
    end
  end

  function token_bucket.wait(state, rule, units)
    local whole_ms, remainder = multiply_divide(units, rule.per_ms, rule.limit)
    return whole_ms + math.ceil((remainder - state.credit) / rule.limit)
  end
end
