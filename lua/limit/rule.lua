-- Works out the limit that applies to one subject.
local rules = {}

local function take_plan()
  return { name = take.text(), limit = take.number() }
end

function rules.take()
  return {
    algorithm = usage.algorithm(take.text()),
    -- 0 for a calendar month.
    per_ms = take.number(),
    limit = take.number(),
    burst = take.optional(take.number),
    is_shadow = take.flag(),
    lockout_ms = take.optional(take.number),
    plans = take.list(take_plan),
  }
end

local function limit_of_plan(rule, name)
  for _, plan in ipairs(rule.plans) do
    if plan.name == name then
      return plan.limit
    end
  end
  return nil
end

-- Sets the rule's `limit` and `capacity` for one subject. The subject's own limit comes first, then
-- the call's plan, then the subject's plan. `assignment` is "limit:<number>", "plan:<name>" or "none".
function rules.resolve(rule, plan, assignment)
  if assignment == "none" then
    rule.limit = limit_of_plan(rule, plan) or rule.limit
  else
    rule.limit = batch.match_number(assignment, "^limit:(%d+)$")
      or limit_of_plan(rule, plan)
      or limit_of_plan(rule, string.match(assignment, "^plan:(.+)$") or "")
      or rule.limit
  end
  rule.capacity = rule.limit > 0 and rule.burst or rule.limit
end
