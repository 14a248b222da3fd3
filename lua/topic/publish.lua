-- Appends events, all of them or none, and drops the oldest past the topic's limits.
--
-- The events are first committed to the topic's `state` hash, as the field "appending", and then
-- appended one by one. If the script is stopped between the two, the next publish finishes the work.
--
-- Reply:  {"accepted", {id, ...}} | {"key_reused", {}}
-- Repeat: safe; the ids are remembered.
-- Cost:   5 commands for the call, and 1 per event.
local requests = take.list(function()
  return {
    stream = take.key(),
    state = take.key(),
    repeat_keys = take.list(take.key),
    keep = take.number(),
    max_bytes = take.number(),
    id = repeats.take(),
    payloads = take.list(take.text),
  }
end)

-- JSON cannot hold this character.
local SEPARATOR = "\1"
local BYTES_PER_EVENT = 50
-- Sizes are kept for runs of events, not for each. The oldest run is dropped whole.
local RUNS = 16
-- A smaller topic is not what filled Redis, and would lose its events for no gain.
local MIN_BYTES_TO_DROP = 262144
-- Assumed for a topic that has no record of its sizes.
local UNKNOWN_EVENT_BYTES = 16384

-- Deletes the older half of the events, for a Redis that is full.
local function drop_half(topic)
  local length = batch.call("XLEN", topic.stream)
  local is_large = length > 1 and length * topic.mean_bytes >= MIN_BYTES_TO_DROP
  if is_large then
    batch.call("XTRIM", topic.stream, "MAXLEN", batch.integer(math.floor(length / 2)))
  end
  return is_large
end

local function append(topic, at, payloads)
  local keep = batch.integer(math.min(topic.keep, topic.last - topic.counters.dropped))
  for i, payload in ipairs(payloads) do
    local id = topic.epoch .. "-" .. batch.integer(topic.last - #payloads + i)
    topic.journal:write(batch.call, "XADD", topic.stream, "MAXLEN", keep, id, "payload", payload, "at", at)
  end
end

-- "appending" is the time, and then each payload, up to the event that the counter `last` numbers.
local function finish_stopped_publish(topic)
  local missing, text = topic.counters.last - topic.last, topic.journal.fields:get("appending") or ""
  local parts, at = {}, 1
  while at <= #text do
    local stop = string.find(text, SEPARATOR, at, true) or #text + 1
    table.insert(parts, string.sub(text, at, stop - 1))
    at = stop + 1
  end
  if missing < #parts then
    topic.last = topic.counters.last
    batch.call("PUBLISH", topic.stream, "1")
    append(topic, parts[1], { unpack(parts, #parts - missing + 1) })
  end
end

local function open(request)
  local topic = { stream = request.stream, keep = request.keep, max_bytes = request.max_bytes, payloads = {} }
  topic.mean_bytes = UNKNOWN_EVENT_BYTES
  topic.journal = journal.open(request.state)
  topic.counters = topic.journal.counters
  topic.journal:declare_counters({ "epoch", "last", "dropped" })
  topic.journal.fields:want("runs")
  topic.repeats = repeats.open(topic.journal, request.repeat_keys, request.max_bytes)
  function topic.journal.make_room()
    return drop_half(topic)
  end
  return topic
end

local function load(topic)
  local counters, runs = topic.counters, {}
  topic.journal:load()
  topic.epoch, topic.last = stream.split(stream.last_id(topic.stream) or stream.begin(topic.stream))
  if counters.epoch ~= tonumber(topic.epoch) then
    counters.epoch, counters.dropped = tonumber(topic.epoch), 0
  else
    local total = 0
    for last, bytes in string.gmatch(topic.journal.fields:get("runs") or "", "(%d+):(%d+)") do
      table.insert(runs, { last = tonumber(last), bytes = tonumber(bytes) })
      total = total + tonumber(bytes)
    end
    topic.mean_bytes = total / math.max(1, counters.last - counters.dropped)
    if topic.last < counters.last then
      finish_stopped_publish(topic)
    end
  end
  topic.runs, counters.dropped = runs, math.min(counters.dropped, topic.last)
end

-- Numbers an event, and adds its size to the newest run.
local function count_event(topic, payload)
  local run = topic.runs[#topic.runs]
  if not run or run.bytes >= topic.max_bytes / RUNS then
    run = { bytes = 0 }
    table.insert(topic.runs, run)
  end
  topic.last = topic.last + 1
  run.last, run.bytes = topic.last, run.bytes + #payload + BYTES_PER_EVENT
  table.insert(topic.payloads, payload)
end

-- Keeps the newest runs that fit, and returns them as text.
local function trim_runs(topic)
  local kept, bytes = {}, 0
  for i = #topic.runs, 1, -1 do
    local run = topic.runs[i]
    bytes = bytes + run.bytes
    if bytes > topic.max_bytes and #kept > 0 then
      topic.counters.dropped = run.last
      break
    end
    table.insert(kept, 1, batch.integer(run.last) .. ":" .. batch.integer(run.bytes))
  end
  return table.concat(kept, " ")
end

local function close(topic)
  local at = batch.integer(batch.now)
  local appending = at .. SEPARATOR .. batch.join(topic.payloads, SEPARATOR)
  topic.counters.last = topic.last
  batch.call("PUBLISH", topic.stream, "1")
  topic.journal:commit({ "appending", appending, "runs", trim_runs(topic) })
  append(topic, at, topic.payloads)
  if #appending > journal.MAX_BYTES then
    batch.call("HDEL", topic.journal.key, "appending")
  end
  if topic.journal:is_long() then
    topic.journal:try_flush()
  end
end

-- An outcome is "<first id> <count>". Weir 0.1 listed every id.
local function ids_of(outcome)
  local words = repeats.words(outcome)
  local count, ids = tonumber(words[2] or ""), {}
  if not count then
    return words
  end
  local epoch, first = stream.split(words[1])
  for i = 1, count do
    ids[i] = epoch .. "-" .. batch.integer(first + i - 1)
  end
  return ids
end

local topics = {}
for _, request in ipairs(requests) do
  topics[request.stream] = topics[request.stream] or open(request)
  topics[request.stream].repeats:want(request.id)
end

batch.run(requests, function(request)
  local topic = topics[request.stream]
  if not topic.runs then
    load(topic)
  end
  local outcome, is_same = topic.repeats:recall(request.id)
  if outcome and not is_same then
    return { "key_reused", {} }
  elseif not outcome then
    outcome = topic.epoch .. "-" .. batch.integer(topic.last + 1) .. " " .. #request.payloads
    topic.repeats:remember(request.id, outcome)
    for _, payload in ipairs(request.payloads) do
      count_event(topic, payload)
    end
  end
  return { "accepted", ids_of(outcome) }
end, function()
  for _, topic in pairs(topics) do
    if #topic.payloads > 0 then
      close(topic)
    end
  end
end)
