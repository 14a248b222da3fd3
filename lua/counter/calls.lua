-- Applies calls to the buffer. A call is a list of adds with one receipt.
local calls = {}

do
  local DAY_MS = 86400000
  -- How long a visit's mark outlasts its dedupe, for views that arrive late.
  local LATE_MS = 600000
  -- From these sizes of the buffer on, new keys are refused. Visitors cannot take the API's half.
  local MAX_ANONYMOUS_BYTES, MAX_BYTES = 32 * 2 ^ 20, 64 * 2 ^ 20
  local MAX_VALUE_BYTES = 250000

  local function take_period()
    return { released_key = take.key(), start = take.number() }
  end

  function calls.take()
    local call = {
      receipt = take.text(),
      receipt_life_ms = take.number(),
      is_anonymous = take.flag(),
      sent_at = take.text(),
      periods = take.list(take_period),
    }
    local function take_mark()
      return { name = take.text(), period = call.periods[take.number()] }
    end
    local function take_visit()
      return { at = take.number(), dedupe_ms = take.number(), marks = take.list(take_mark) }
    end
    call.adds = take.list(function()
      return {
        field = take.text(),
        by = take.number(),
        is_public = take.text(),
        -- These are empty if there is none.
        hour_label = take.text(),
        day_label = take.text(),
        visitor = take.text(),
        visit = take.optional(take_visit),
      }
    end)
    return call
  end

  -- Lists the fields and the marks that these calls need.
  function calls.names(list)
    local fields, names = {}, {}
    for _, call in ipairs(list) do
      names[#names + 1] = call.receipt
      for _, add in ipairs(call.adds) do
        fields[#fields + 1] = add.field
        if add.visit then
          for _, mark in ipairs(add.visit.marks) do
            names[#names + 1] = mark.name
          end
        end
      end
    end
    return fields, names
  end

  -- The first release kept marks in a hash for each period, which count until they expire.
  local function read_released_marks(call, upgraded_at)
    local by_key, times = {}, {}
    for _, add in ipairs(upgraded_at > 0 and call.adds or {}) do
      for _, mark in ipairs(add.visit and add.visit.marks or {}) do
        if mark.period.start <= upgraded_at then
          local key = mark.period.released_key
          by_key[key] = by_key[key] or {}
          table.insert(by_key[key], mark.name)
        end
      end
    end
    for key, names in pairs(by_key) do
      for i, at in ipairs(batch.call_sliced("HMGET", key, names)) do
        times[names[i]] = at and tonumber(at)
      end
    end
    return times
  end

  -- A visit's mark carries its time within its period, in units of this length.
  local function unit_ms(visit)
    return math.ceil(visit.dedupe_ms / marks.SLOTS)
  end

  -- When the visit that makes this one a repeat was counted, if there is one.
  local function counted_at(visit, known, released)
    for _, mark in ipairs(visit.marks) do
      local offset = known:get(mark.name)
      local at = offset and mark.period.start + offset * unit_ms(visit) or released[mark.name]
      if at and math.abs(visit.at - at) < visit.dedupe_ms then
        return at
      end
    end
    return nil
  end

  -- Whether the buffer has no room for a key that this call would bring.
  function calls.lacks_room(call, pending)
    for _, add in ipairs(pending.bytes >= MAX_BYTES and call.adds or {}) do
      if not pending.values[add.field] then
        return true
      end
    end
    return false
  end

  local function append_visitors(pending, visitors)
    for _, list in pairs(visitors) do
      local born, entries, changed_at, is_public = buffer.split(pending.values[list.field])
      if #entries < MAX_VALUE_BYTES then
        pending:put(list.field, born, buffer.append(entries, list.label, batch.join(list, "")), changed_at, is_public)
      end
    end
  end

  -- Returns how many counted, and a character for each add: "1" counted, "0" a repeat visit,
  -- "x" dropped for lack of room. A call that has run before gives no characters.
  function calls.apply(call, pending, known, has_idempotency_key)
    local counted = known:get(call.receipt)
    if counted then
      return counted, ""
    end
    counted = 0
    local outcomes, visitors = {}, {}
    local released = read_released_marks(call, pending:number("#upgraded_at"))
    for i, add in ipairs(call.adds) do
      local visit, field = add.visit, add.field
      local earlier = visit and counted_at(visit, known, released)
      local born, entries, changed_at, was_public = buffer.split(pending.values[field])
      local has_room = not call.is_anonymous or pending.bytes < MAX_ANONYMOUS_BYTES
      local is_public = was_public == "1" and "1" or add.is_public
      if not (born or has_room) then
        outcomes[i] = earlier and "0" or "x"
      else
        born, entries = born or pending.version, entries or " 0"
        outcomes[i] = earlier and "0" or "1"
        -- A repeat visit is still that visitor's first of a new day.
        local is_new = not earlier or math.floor(earlier / DAY_MS) ~= math.floor(visit.at / DAY_MS)
        if not earlier then
          counted, entries = counted + 1, buffer.increase(entries, " ", add.by)
          entries = add.hour_label == "" and entries or buffer.increase(entries, add.hour_label, add.by)
          changed_at = changed_at and changed_at > call.sent_at and changed_at or call.sent_at
        end
        if visit and not earlier then
          local own = visit.marks[1]
          local offset = math.floor((visit.at - own.period.start) / unit_ms(visit))
          known:set(own.name, offset, visit.dedupe_ms + LATE_MS, call.is_anonymous)
        end
        -- A repeat visit can also be the first to show that a key is public.
        if is_new or is_public ~= (was_public or "0") then
          pending:put(field, born, entries, changed_at or call.sent_at, is_public)
        end
        if is_new and has_room and add.visitor ~= "" then
          local name = add.day_label .. field
          visitors[name] = visitors[name] or { field = field, label = add.day_label }
          table.insert(visitors[name], add.visitor)
        end
      end
    end
    append_visitors(pending, visitors)
    known:set(call.receipt, counted, call.receipt_life_ms, call.is_anonymous, has_idempotency_key)
    return counted, batch.join(outcomes, "")
  end
end
