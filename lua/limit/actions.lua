-- What each action does to its subjects. It gives each a `result`, and sets `is_changed` on the
-- states that must be written.
local actions = {}

do
  local MAX_GRANTS = 16
  -- A grant takes at most one part in this many of what is free. Prepaid units stay in the window
  -- a little too long, and all grants together must not crowd out traffic that is under the limit.
  local GRANT_SHARE = 256

  function actions.peek(subjects)
    local all_fit = true
    for _, subject in ipairs(subjects) do
      subject.result = standing.wait(subject, subject.amount)
      all_fit = all_fit and (subject.result == 0 or subject.rule.is_shadow)
    end
    return all_fit
  end

  -- Charges all the subjects or none.
  function actions.check(subjects, request)
    local all_fit = actions.peek(subjects)
    for _, subject in ipairs(subjects) do
      local state, rule = subject.state, subject.rule
      if all_fit and subject.result == 0 then
        usage.charge(state, subject.amount)
        if subject.reserve_for_ms then
          reservations.add(state, request.reservation, subject.reserve_for_ms)
        end
        state.is_changed = true
      elseif subject.result > 0 and rule.lockout_ms and not lockout.is_on(state, rule) then
        lockout.start(state, rule)
        subject.result, state.is_changed = standing.wait(subject, subject.amount), true
      end
    end
    if not all_fit then
      batch.refused[request.caller] = true
    end
  end

  -- Charges a request that has been admitted already, even if that overdraws the limit.
  function actions.charge(subjects)
    for _, subject in ipairs(subjects) do
      if subject.rule.limit > 0 then
        usage.charge(subject.state, subject.amount)
        subject.state.is_changed = true
      end
      subject.result = 0
    end
  end

  function actions.settle(subjects, request)
    for i, subject in ipairs(subjects) do
      local state, cost = subject.state, request.real_costs[i]
      subject.is_found = reservations.settle(state, subject.rule, request.reservation, subject.amount, cost)
      subject.result, state.is_changed = standing.wait(subject, 1), state.is_changed or subject.is_found
    end
  end

  function actions.refund(subjects)
    local subject, state = subjects[1], subjects[1].state
    if subject.is_found then
      local not_in_use = usage.refund(state, subject.amount)
      state.early_refund, state.is_changed = math.min(state.early_refund + not_in_use, state.prepaid), true
    end
    subject.result = standing.wait(subject, 1)
  end

  function actions.reset(subjects)
    local subject, state = subjects[1], subjects[1].state
    if subject.is_found then
      usage.refund(state, state.used)
      -- Whatever the isolates report of these grants is then not charged.
      for _, grant in ipairs(state.grants) do
        grant.units = 0
      end
      state.prepaid, state.early_refund, state.locked_until, state.lockouts = 0, 0, 0, 0
      state.is_changed = true
    end
    subject.result = standing.wait(subject, 1)
  end

  -- Charges what a grant has spent, frees what it does not keep, and tops it up to `amount`.
  -- The result is the grant's new size, or 0 if the isolate must stop spending it.
  function actions.prepay(subjects, request)
    local subject, grant = subjects[1], request.grant
    local state, rule = subject.state, subject.rule
    -- A grant that has ended was charged in full, so nothing of it is left to keep.
    local was_open = usage.end_grant(state, grant.id, grant.spent)
    local free = lockout.is_on(state, rule) and 0 or usage.free(state, rule)
    local units = math.max(was_open and grant.keep or 0, math.min(subject.amount, math.floor(free / GRANT_SHARE)))
    local is_granted = units > 0 and #state.grants < MAX_GRANTS
    if is_granted then
      usage.add_grant(state, grant.id, grant.span_ms, units)
    end
    state.is_changed = state.is_changed or was_open or is_granted
    subject.result = is_granted and free >= units and units or 0
  end
end
