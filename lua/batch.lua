-- Starts every script. One call carries the requests of many callers:
--
--   KEYS   each request's keys, in order
--   ARGV   the Worker's time, the number of requests, then each request's other fields
--
-- A script names its request's fields with `take`, in the order of its struct in Rust. It runs
-- commands with `batch.call`, and ends with `batch.run`. Two shared scripts may follow each other
-- in one call, each with its own requests.
--
-- Scripts must also run on gopher-lua, as Upstash's very likely do. There:
--   * a failed `string.match` returns no value, so `tonumber(string.match(...))` raises an error;
--   * `tonumber` cannot read "inf", nor an exponent without a point;
--   * `unpack` and `table.concat` put every item on a stack of 5,120. Use the helpers below;
--   * a table that is indexed by a large number becomes an array that long, so index by text;
--   * `a, b = b, a` assigns locals one after the other;
--   * `x = t.field and y` leaves an existing local `x` as it was when `t.field` is nil or false;
--   * after any error, even a caught one, a function no longer shares changes to its locals with
--     the closures inside it, so keep what both change in a table;
--   * patterns are slow on long text, so split that with a plain `string.find`.
local batch = {
  now = tonumber(ARGV[1]),
  -- The callers whom a limit has refused in this call, so that a later script does no work for them.
  refused = {},
}
local take = {}

do
  -- Even, so that pairs stay together, and small enough for gopher-lua's stack.
  local SLICE = 1000
  local key_at, arg_at, commands, replies, strings = 0, 1, 0, {}, nil

  function take.key()
    key_at = key_at + 1
    return KEYS[key_at]
  end

  function take.text()
    arg_at = arg_at + 1
    return ARGV[arg_at]
  end

  function take.number()
    return tonumber(take.text())
  end

  function take.flag()
    return take.text() == "1"
  end

  function take.optional(take_value)
    if take.flag() then
      return take_value()
    end
    return nil
  end

  function take.list(take_item)
    local items = {}
    for i = 1, take.number() do
      items[i] = take_item()
    end
    return items
  end

  -- Counts commands, since each one is billed.
  function batch.call(...)
    commands = commands + 1
    return redis.call(...)
  end

  -- Calls `command`, on `key` if there is one, with a list of any length.
  -- Returns the items of the replies, or their sum if they are numbers.
  function batch.call_sliced(command, key, list)
    local items, sum = {}, nil
    for first = 1, #list, SLICE do
      local last, reply = math.min(first + SLICE - 1, #list), nil
      commands = commands + 1
      if key then
        reply = redis.call(command, key, unpack(list, first, last))
      else
        reply = redis.call(command, unpack(list, first, last))
      end
      if type(reply) == "number" then
        sum = (sum or 0) + reply
      else
        for i, item in ipairs(reply) do
          items[first + i - 1] = item
        end
      end
    end
    return sum or items
  end

  -- `table.concat` for a list of any length.
  function batch.join(list, separator)
    if #list <= SLICE then
      return table.concat(list, separator)
    end
    local parts = {}
    for first = 1, #list, SLICE do
      parts[#parts + 1] = table.concat(list, separator, first, math.min(first + SLICE - 1, #list))
    end
    return batch.join(parts, separator)
  end

  -- A whole number as text. Lua's own conversion rounds from 15 digits on.
  function batch.integer(number)
    return string.format("%.0f", number)
  end

  -- The number that a pattern's first capture finds, or nil.
  function batch.match_number(text, pattern)
    return tonumber(string.match(text or "", pattern) or "")
  end

  -- Reads string keys with one MGET, as a table from key to value; a missing one is false.
  function batch.get_all(keys)
    local values, distinct = {}, {}
    for _, key in ipairs(keys) do
      if values[key] == nil then
        values[key] = false
        distinct[#distinct + 1] = key
      end
    end
    for i, value in ipairs(batch.call_sliced("MGET", nil, distinct)) do
      values[distinct[i]] = value
    end
    return values
  end

  -- `batch.get_all` of every key in the call, read once however many scripts ask.
  function batch.strings()
    strings = strings or batch.get_all(KEYS)
    return strings
  end

  local function as_reply(cause)
    return { "!error", type(cause) == "table" and cause.err or tostring(cause) }
  end

  -- Calls `handle(request)` for each request, then `finish()`, where a script writes what it has
  -- collected. An error in one request fails only that one; an error in `finish` fails them all.
  function batch.run(requests, handle, finish)
    local first = #replies + 1
    for _, request in ipairs(requests) do
      local ok, reply = pcall(handle, request)
      replies[#replies + 1] = not ok and as_reply(reply) or reply or false
    end
    if finish then
      local ok, cause = pcall(finish)
      for i = first, ok and 0 or #replies do
        replies[i] = as_reply(cause)
      end
    end
  end

  -- Each request's reply or {"!error", message}; then the number of commands run.
  function batch.reply()
    replies[#replies + 1] = commands
    return replies
  end
end
