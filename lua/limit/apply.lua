-- Checks, peeks at, refunds, resets or prepays units of limits.
--
-- Reply:  {"plans_lost", {}}, having done nothing; or {"ok" | "plans_due" | "plans_from_caller", standings}
--         A standing is {limit, remaining, reset_ms, retry_after_ms (for "prepay": units granted)}.
--         retry_after_ms is 0 if the amount fits, and -1 if it never can.
-- Repeat: only "peek" is safe.
-- Cost:   the call, one MGET, and one SET per subject that changed.
local function take_subject()
  return {
    key = take.key(),
    assignment_key = take.key(),
    -- Present while Redis has a copy of every assignment.
    loaded_key = take.key(),
    rule = rules.take(),
    amount = take.number(),
    plan = take.text(),
    assignment_in_d1 = take.optional(take.text),
  }
end

local function take_grant()
  return { id = take.text(), spent = take.number(), keep = take.number(), span_ms = take.number() }
end

local requests = take.list(function()
  return {
    caller = take.text(),
    action = take.text(),
    subjects = take.list(take_subject),
    grant = take.optional(take_grant),
  }
end)

-- Outlasts any disagreement between isolates' clocks.
local EXPIRY_SLACK_MS = 60000
local MAX_WAIT_MS = 3660 * 86400000
local BLOCKED_EXPIRY_MS = 31 * 86400000
-- A grant takes at most one part in this many of what is free. Prepaid units stay in the window a
-- little too long, and all grants together must not crowd out traffic that is under the limit.
local GRANT_SHARE = 256

local stored = batch.strings()
local states, changed = {}, {}

-- Gives each subject its limit and its state. Returns the reply's first word.
local function open_subjects(subjects)
  local status = "ok"
  for _, subject in ipairs(subjects) do
    local key, rule = subject.key, subject.rule
    local assigned, refresh_at = stored[subject.assignment_key], stored[subject.loaded_key]
    local assignment = assigned and string.match(assigned, "^%d+ (.+)$")
      or refresh_at and "none"
      or subject.assignment_in_d1
    if not assignment then
      return "plans_lost"
    elseif not (assigned or refresh_at) then
      status = "plans_from_caller"
    elseif status == "ok" and (tonumber(refresh_at or 0) or 0) <= batch.now then
      status = "plans_due"
    end
    rules.resolve(rule, subject.plan, assignment)
    states[key] = states[key] or usage.decode(stored[key], rule)
    -- A blocked subject has no rate at which to refill.
    if rule.limit > 0 then
      usage.advance(states[key], rule, batch.now)
    end
    subject.state = states[key]
  end
  return status
end

-- Milliseconds from the caller's time, which can be behind the state's.
local function wait(subject, units)
  if units > subject.rule.capacity then
    return -1
  end
  local wait_ms = usage.wait(subject.state, subject.rule, units)
  return wait_ms > 0 and math.min(wait_ms + subject.state.clock - batch.now, MAX_WAIT_MS) or 0
end

local actions = {}

function actions.peek(subjects)
  local all_fit = true
  for _, subject in ipairs(subjects) do
    subject.result = wait(subject, subject.amount)
    all_fit = all_fit and (subject.result == 0 or subject.rule.is_shadow)
  end
  return all_fit
end

function actions.check(subjects, request)
  if not actions.peek(subjects) then
    batch.refused[request.caller] = true
  else
    for _, subject in ipairs(subjects) do
      if subject.result == 0 then
        usage.charge(subject.state, subject.amount)
        changed[subject.key] = subject
      end
    end
  end
end

local function give_back(subject, units)
  if subject.state.used > 0 then
    usage.refund(subject.state, units)
    changed[subject.key] = subject
  end
  subject.result = wait(subject, 1)
end

function actions.refund(subjects)
  give_back(subjects[1], subjects[1].amount)
end

function actions.reset(subjects)
  give_back(subjects[1], subjects[1].state.used)
end

-- Charges what a grant has spent, frees what it does not keep, and tops it up to `amount`.
-- The result is the grant's new size, or 0 if the isolate must stop spending it.
function actions.prepay(subjects, request)
  local subject, id, spent, keep = subjects[1], request.grant.id, request.grant.spent, request.grant.keep
  local state, rule = subject.state, subject.rule
  local before = usage.remove_grant(state, id)
  if before then
    usage.charge(state, spent)
    changed[subject.key] = subject
  else
    -- It has been charged in full, and nothing of it is left to keep.
    keep = 0
  end
  local free = usage.free(state, rule)
  local units = math.max(keep, math.min(subject.amount, math.floor(free / GRANT_SHARE)))
  if units > 0 and #state.grants < usage.max_grants then
    usage.add_grant(state, id, request.grant.span_ms, units)
    changed[subject.key] = subject
    subject.result = free >= units and units or 0
  else
    subject.result = 0
  end
end

local function handle(request)
  local status, standings = open_subjects(request.subjects), {}
  if status ~= "plans_lost" then
    actions[request.action](request.subjects, request)
    for i, subject in ipairs(request.subjects) do
      local rule = subject.rule
      local remaining = math.max(0, usage.free(subject.state, rule))
      local reset_ms = math.max(0, wait(subject, remaining + 1))
      standings[i] = { rule.limit, remaining, reset_ms, subject.result }
    end
  end
  return { status, standings }
end

local function save()
  for key, subject in pairs(changed) do
    -- Encoding comes first, because it can date units later.
    local text = usage.encode(subject.state, subject.rule)
    local life_ms = subject.rule.limit > 0 and wait(subject, subject.rule.capacity) or BLOCKED_EXPIRY_MS
    batch.call("SET", key, text, "PX", batch.integer(life_ms + EXPIRY_SLACK_MS))
  end
end

batch.run(requests, handle, save)
