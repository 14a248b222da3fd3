-- Runs one of `actions.lua` on the subjects of each request.
--
-- Reply:  {copy, is_banned, standings, the ban list if it was asked for and has changed}
--         `copy` says what Redis knows of plans and bans: "ok", "due" to be copied again, "lost"
--         (nothing was done), or "from_caller" (lost, but the request brought the plans).
--         A standing is {limit, remaining, reset_ms, result, is_locked_out, is_found}.
--         A banned address gets no standings and is not charged, but it may be peeked at or reset.
-- Repeat: only "peek" and "settle" are safe.
-- Cost:   the call, one MGET, and one SET per subject that changed.
local function take_subject()
  return {
    key = take.key(),
    assignment_keys = take.list(take.key),
    rule = rules.take(),
    amount = take.number(),
    reserve_for_ms = take.optional(take.number),
    plan = take.text(),
    assignment_in_d1 = take.optional(take.text),
  }
end

local function take_ban_query()
  return { key = take.key(), address = take.text(), known_version = take.optional(take.text) }
end

local function take_request()
  local request = {
    caller = take.text(),
    -- Present while Redis has a copy of every assignment and ban.
    mark_key = take.key(),
    bans = take.optional(take_ban_query),
    subjects = take.list(take_subject),
    action = take.text(),
  }
  if request.action == "check" then
    request.reservation = take.optional(take.text)
  elseif request.action == "settle" then
    request.reservation = take.text()
    request.real_costs = take.list(take.number)
  elseif request.action == "prepay" then
    request.grant = { id = take.text(), spent = take.number(), keep = take.number(), span_ms = take.number() }
  end
  return request
end

local requests = take.list(take_request)

-- Outlasts any disagreement between isolates' clocks.
local EXPIRY_SLACK_MS = 60000
local BLOCKED_EXPIRY_MS = 31 * 86400000

local stored = batch.strings()
-- The latest subject of each key. All the subjects of one key share a state.
local opened = {}

local function copy_status(request)
  local refresh_at = stored[request.mark_key]
  if not refresh_at then
    return request.subjects[1].assignment_in_d1 and "from_caller" or "lost"
  end
  return (tonumber(refresh_at) or 0) > batch.now and "ok" or "due"
end

local function assignment_of(subject, copy)
  local assignment = copy == "from_caller" and subject.assignment_in_d1 or "none"
  for _, key in ipairs(subject.assignment_keys) do
    assignment = stored[key] and string.match(stored[key], "^%d+ (.+)$") or assignment
    if assignment ~= "none" then
      break
    end
  end
  return assignment
end

-- Gives the subject its limit and its state.
local function open(subject, copy)
  local key, rule = subject.key, subject.rule
  rules.resolve(rule, subject.plan, assignment_of(subject, copy))
  local state = opened[key] and opened[key].state or usage.decode(stored[key], rule)
  -- A blocked subject has no rate at which to refill.
  if rule.limit > 0 then
    usage.advance(state, rule, batch.now)
  end
  subject.state, opened[key] = state, subject
  subject.is_found = state.used + state.prepaid > 0 or state.clock < lockout.remembered_until(state)
end

local function handle(request)
  local copy, standings, is_banned, ban_list = copy_status(request), {}, false, false
  if request.bans and (copy == "ok" or copy == "due") then
    local list, known_version = stored[request.bans.key] or "0 ", request.bans.known_version
    is_banned = bans.include(list, request.bans.address)
    ban_list = known_version ~= nil and bans.unless_known(list, known_version)
  end
  if is_banned and (request.action == "check" or request.action == "charge") then
    batch.refused[request.caller] = true
  elseif copy ~= "lost" then
    for _, subject in ipairs(request.subjects) do
      open(subject, copy)
    end
    actions[request.action](request.subjects, request)
    for i, subject in ipairs(request.subjects) do
      standings[i] = standing.of(subject)
    end
  end
  return { copy, is_banned, standings, ban_list }
end

local function save()
  for key, subject in pairs(opened) do
    local state, rule = subject.state, subject.rule
    if state.is_changed then
      -- Encoding comes first, because it can date units later.
      local text = usage.encode(state, rule)
      local whole_in_ms = rule.limit > 0 and standing.wait(subject, rule.capacity) or BLOCKED_EXPIRY_MS
      local needed_until = math.max(lockout.remembered_until(state), reservations.last_until(state))
      local life_ms = math.max(whole_in_ms, needed_until - batch.now)
      batch.call("SET", key, text, "PX", batch.integer(life_ms + EXPIRY_SLACK_MS))
    end
  end
end

batch.run(requests, handle, save)
