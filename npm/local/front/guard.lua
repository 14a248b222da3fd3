-- Runs a script under Upstash's rules, on either Lua engine. The local front and the native tests both use it.
--
-- They join this file into one line, so that errors keep the script's own line numbers, and follow it with
-- `return guard(HAS_KEY_LOCKING_FLAG, function(redis) SCRIPT end)`. They add two arguments to each call:
-- after how many commands to stop the script (or -1), and Redis's `maxmemory` (or 0).

-- selene: allow(unused_variable)
local function guard(declared_keys_only, script)
  local max_memory = tonumber(table.remove(ARGV))
  -- In a table, since on gopher-lua any error parts a local variable from the closures that share it.
  local stop = { commands_left = tonumber(table.remove(ARGV)) }
  local STOPPED, FULL = "ERR script exceeded the time limit", "ERR DB capacity quota exceeded"
  local run = rawget(redis, "pcall_list")
    or function(words)
      return redis.pcall(unpack(words, 1, words.n or #words))
    end

  local declared = {}
  for _, key in ipairs(KEYS) do
    declared[key] = true
  end

  -- Redis knows which arguments are keys, and Upstash bills neither COMMAND nor INFO.
  local function undeclared_key(words)
    local question = { "COMMAND", "GETKEYS" }
    for i = 1, words.n do
      question[i + 2] = words[i]
    end
    for _, key in ipairs(run(question)) do
      if not declared[key] then
        return key
      end
    end
  end

  -- Stock Redis lets a script that has written once go on writing past its limit. Upstash promises no such thing.
  local function lacks_room(name)
    local info = run({ "COMMAND", "INFO", name })[1]
    for _, flag in ipairs(info and info[3] or {}) do
      if flag.ok == "denyoom" then
        return tonumber(string.match(run({ "INFO", "memory" }), "used_memory:(%d+)")) > max_memory
      end
    end
  end

  local function attempt(words)
    local key = declared_keys_only and undeclared_key(words)
    if key then
      return { err = "ERR Dynamic keys are not allowed in Lua scripts when 'allow-key-locking' is set: " .. key }
    elseif max_memory > 0 and lacks_room(words[1]) then
      return { err = FULL }
    end
    local reply = run(words)
    local is_full = type(reply) == "table" and reply.err and string.sub(reply.err, 1, 3) == "OOM"
    return is_full and { err = FULL } or reply
  end

  -- A stopped script may catch the error, but runs no further command.
  local function command(words, raises)
    local reply
    if stop.commands_left ~= 0 then
      reply = attempt(words)
      stop.commands_left = stop.commands_left - 1
    end
    if stop.commands_left == 0 then
      -- selene: allow(incorrect_standard_library_use)
      error({ err = STOPPED })
    elseif raises and type(reply) == "table" and reply.err then
      error(reply)
    end
    return reply
  end

  -- These read `arg`, since `...` would copy the arguments on gopher-lua's small stack.
  local guarded = setmetatable({
    call = function(...)
      return command(arg, true)
    end,
    pcall = function(...)
      return command(arg, false)
    end,
  }, { __index = redis })

  if stop.commands_left < 0 then
    return script(guarded)
  end
  local ok, reply = pcall(script, guarded)
  if stop.commands_left == 0 then
    return { err = STOPPED }
  elseif not ok then
    error(reply, 0)
  end
  return reply
end
