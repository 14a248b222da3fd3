-- Adds to the keys of one counter.
--
-- Reply:  {"added", one character per add: "1" counted, "0" a repeat visit, "x" refused}
--         {"repeated", the first reply's characters} | {"mismatch", ""}
--         {"unopened", ""}       send it again with a `life`
--         {"needs_totals", ""}   send it again with D1's totals and the batch they stand at
--         {"too_large", index} | {"full", index}   nothing was added
-- Repeat: safe; a receipt remembers the call.
-- Cost:   for the whole call, one read and one write of each hash; one PFADD per key and day.
local DAY_MS = 86400000
local MAX_KEYS, MAX_BYTES = 1500000, 64 * 2 ^ 20
-- From this many pending keys on, they are also kept in order. D1 writes a batch of neighbours
-- many times faster than a batch scattered over a large table.
local ORDERED_FROM = 5000
-- A pending sum below this cannot take a total from under 2^52 to past 2^53.
local MAX_UNCHECKED = 2 ^ 51

-- Many adds share a few keys, so each names its keys by their place in the request's list.
local function take_call()
  local keys = take.list(take.key)
  local function take_key()
    return keys[take.number()]
  end
  local function take_mark()
    local mark = { key = take_key(), spill = take_key(), field = take.text() }
    marks.want(mark)
    return mark
  end
  local function take_add()
    return {
      field = take.text(),
      by = take.number(),
      hour = take.optional(take.text),
      stored = take.optional(take.number),
      at = take.number(),
      seen = take.list(take_mark),
      uniques = take.optional(take_key),
      visitor = take.text(),
    }
  end
  local call = {
    buffer = take.key(),
    order = take.key(),
    counter = take.text(),
    is_partial = take.flag(),
    dedupe_ms = take.number(),
    marks_life_ms = take.text(),
    uniques_life_ms = take.text(),
    life = take.text(),
    large = take.text(),
    stored_at = take.text(),
    receipt = take.optional(take_mark),
    idempotency = take.optional(idempotency.take),
    adds = take.list(take_add),
  }
  buffer.want_state(call.buffer)
  for _, add in ipairs(call.adds) do
    hashes.want(call.buffer, add.field)
  end
  return call
end

local requests = take.list(take_call)

-- When the visit that makes this one a repeat was counted, if there is one.
local function counted_at(call, add, plan)
  for _, place in ipairs(add.seen) do
    local at = plan.seen[place.field] or tonumber(marks.get(place) or "")
    if at and math.abs(add.at - at) < call.dedupe_ms then
      return at
    end
  end
end

local function fits(sum, by)
  -- Not `sum + by`, which rounds 2^53 + 1 down.
  return by <= buffer.max_total - sum and by >= -buffer.max_total - sum
end

-- What a call does to one field. A damaged value starts afresh.
local function new_change(held)
  local sum = held and buffer.sum(held)
  return { held = held, value = sum and held or "0", sum = sum or 0, hours = {} }
end

-- Puts one add in the plan, or says why it cannot be.
local function plan_add(call, add, plan)
  local change = plan.changes[add.field] or new_change(hashes.get(call.buffer, add.field))
  local sum = change.sum
  if call.stored_at ~= buffer.settled(call.buffer) then
    if math.abs(sum + add.by) > MAX_UNCHECKED or buffer.is_large(call.buffer, call.counter) then
      return "needs_totals"
    end
  elseif not (fits(sum, add.by) and fits(add.stored + sum, add.by)) then
    return "too_large"
  elseif math.abs(add.stored + sum + add.by) >= buffer.max_total / 2 then
    plan.is_large = true
  end
  if not (change.held or plan.changes[add.field]) then
    if plan.keys >= MAX_KEYS or plan.bytes >= MAX_BYTES then
      return "full"
    end
    plan.keys, plan.bytes = plan.keys + 1, plan.bytes + #add.field
    plan.ordered[#plan.ordered + 1] = plan.keys > ORDERED_FROM and add.field or nil
  end
  plan.changes[add.field], change.sum = change, sum + add.by
  if add.hour then
    change.hours[add.hour] = (change.hours[add.hour] or 0) + add.by
  end
end

-- Works out what the call would do. Returns the plan, or nil and the reply that refuses it.
local function plan_call(call)
  local plan = { changes = {}, seen = {}, ordered = {}, outcomes = {}, visits = {} }
  plan.keys, plan.bytes = hashes.number(call.buffer, "#keys"), hashes.number(call.buffer, "#bytes")
  for i, add in ipairs(call.adds) do
    local earlier = counted_at(call, add, plan)
    local refusal = not earlier and plan_add(call, add, plan)
    if refusal == "needs_totals" or refusal and not call.is_partial then
      return nil, { refusal, batch.integer(i - 1) }
    end
    plan.outcomes[i] = earlier and "0" or refusal and "x" or "1"
    if plan.outcomes[i] == "1" and add.seen[1] then
      plan.seen[add.seen[1].field] = add.at
    end
    -- A repeat visit is still that visitor's first of a new day.
    plan.visits[i] = not refusal and (not earlier or math.floor(earlier / DAY_MS) ~= math.floor(add.at / DAY_MS))
  end
  return plan
end

idempotency.load(requests)
local ordered, uniques, once_written = {}, {}, {}

local function apply(call, plan, outcomes)
  for field, change in pairs(plan.changes) do
    local value = buffer.rewrite(change.value, change.sum, change.hours)
    plan.bytes = plan.bytes + #value - #(change.held or "")
    hashes.set(call.buffer, field, value)
  end
  if next(plan.changes) then
    hashes.set(call.buffer, "#keys", batch.integer(plan.keys))
    hashes.set(call.buffer, "#bytes", batch.integer(math.max(0, plan.bytes)))
  end
  if plan.is_large then
    buffer.mark_large(call.buffer, call.counter)
  end
  for _, field in ipairs(plan.ordered) do
    ordered.key, ordered[#ordered + 1] = call.order, "0"
    ordered[#ordered + 1] = field
  end
  for i, add in ipairs(call.adds) do
    if plan.outcomes[i] == "1" and add.seen[1] then
      marks.set(add.seen[1], batch.integer(add.at), call.marks_life_ms)
    end
    if plan.visits[i] and add.uniques then
      uniques[add.uniques] = uniques[add.uniques] or { life_ms = call.uniques_life_ms }
      table.insert(uniques[add.uniques], add.visitor)
    end
  end
  if call.idempotency then
    once_written[#once_written + 1] = idempotency.remember(call.idempotency, outcomes)
  elseif next(plan.changes) then
    marks.set(call.receipt, outcomes, call.marks_life_ms)
  end
end

local function handle(call)
  if call.idempotency then
    local outcomes, is_same = idempotency.recall(call.idempotency)
    if outcomes then
      return is_same and { "repeated", outcomes } or { "mismatch", "" }
    end
  end
  local receipt = call.receipt and marks.get(call.receipt)
  if receipt then
    return { "repeated", receipt }
  end
  if call.life ~= "" then
    buffer.open(call.buffer, call.life, call.large)
  elseif not buffer.settled(call.buffer) then
    return { "unopened", "" }
  end
  local plan, refusal = plan_call(call)
  if not plan then
    return refusal
  end
  local outcomes = batch.join(plan.outcomes, "")
  apply(call, plan, outcomes)
  return { "added", outcomes }
end

batch.run(requests, handle, function()
  hashes.save()
  marks.expire()
  for _, write in ipairs(once_written) do
    write()
  end
  -- The adds are counted by now, so a damaged key below must not report them as failed.
  pcall(batch.call_sliced, "ZADD", ordered.key, ordered)
  for key, visitors in pairs(uniques) do
    local is_sound, has_changed = pcall(batch.call_sliced, "PFADD", key, visitors)
    if is_sound and has_changed > 0 then
      batch.call("PEXPIRE", key, visitors.life_ms)
    end
  end
end)
