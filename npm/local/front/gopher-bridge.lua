-- Stands before a real Redis, and runs its scripts on gopher-lua instead of C Lua.
--
-- The editor `micro` embeds gopher-lua, and runs this file as its init.lua. It serves one client, in RESP2,
-- at the socket WEIR_BRIDGE_SOCKET, and passes all but scripts on to the Redis at WEIR_BRIDGE_REDIS.
-- It takes one command at a time, so scripts are atomic. It exits when either side hangs up.
--
-- It adds one command: LUATIME gives the microseconds that the last script spent outside Redis's commands.

-- selene: allow(undefined_variable)
local go = import
local net, go_io, strings, util = go("net"), go("io"), go("strings"), go("micro/util")

-- RESP2. Values take the form that Redis gives scripts: false for null, {ok = text} and {err = text}.

local function reader(socket)
  -- micro has no plainer way to make a Go byte slice.
  local chunk = go("ioutil").ReadAll(strings.NewReader(string.rep(" ", 16384)))
  local buffer, at = "", 1

  local function receive()
    local count, problem = socket:Read(chunk)
    if problem then
      os.exit(0)
    end
    return string.sub(util.String(chunk), 1, count)
  end

  local function read_line()
    local stop = string.find(buffer, "\r\n", at, true)
    while not stop do
      buffer, at = string.sub(buffer, at) .. receive(), 1
      stop = string.find(buffer, "\r\n", 1, true)
    end
    local kind, text = string.sub(buffer, at, at), string.sub(buffer, at + 1, stop - 1)
    at = stop + 2
    return kind, text
  end

  local function read_bytes(count)
    local missing = at + count + 1 - #buffer
    if missing > 0 then
      local rest = go("ioutil").ReadAll(go_io.LimitReader(socket, missing))
      buffer, at = string.sub(buffer, at) .. util.String(rest), 1
    end
    at = at + count + 2
    return string.sub(buffer, at - count - 2, at - 3)
  end

  local function read()
    local kind, text = read_line()
    if kind == "+" then
      return { ok = text }
    elseif kind == "-" then
      return { err = text }
    end
    local number = tonumber(text)
    if kind == ":" then
      return number
    elseif number < 0 then
      return false
    elseif kind == "$" then
      return read_bytes(number)
    end
    local items = {}
    for i = 1, number do
      items[i] = read()
    end
    return items
  end
  return read
end

local function encode(value, parts)
  local kind, part = type(value), "$-1\r\n"
  if kind == "string" then
    part = "$" .. #value .. "\r\n" .. value .. "\r\n"
  elseif kind == "number" or value == true then
    part = string.format(":%d\r\n", value == true and 1 or value)
  elseif kind == "table" and (value.err or value.ok) then
    part = (value.err and "-" or "+") .. string.gsub(value.err or value.ok, "[\r\n]", " ") .. "\r\n"
  elseif kind == "table" then
    local header, count = #parts + 1, 0
    parts[header] = ""
    while value[count + 1] ~= nil do
      count = count + 1
      encode(value[count], parts)
    end
    parts[header] = "*" .. count .. "\r\n"
    return
  end
  parts[#parts + 1] = part
end

local function write(socket, value)
  local parts = {}
  encode(value, parts)
  -- gopher-lua's table.concat puts every item on the stack.
  for first = 1, #parts, 1000 do
    go_io.WriteString(socket, table.concat(parts, "", first, math.min(first + 999, #parts)))
  end
end

-- The real Redis

local upstream = assert(net.Dial("unix", os.getenv("WEIR_BRIDGE_REDIS")))
local read_upstream = reader(upstream)

-- A coroutine has its own stack, so the bridge takes nothing from a script's 5,120 values.
local ask = coroutine.wrap(function(command)
  while true do
    write(upstream, command)
    command = coroutine.yield((read_upstream()))
  end
end)

local descriptions = {}

-- A command's flags, and the places of its keys.
local function describe(name)
  if not descriptions[name] then
    local info = ask({ "COMMAND", "INFO", name })[1] or { name, 0, {}, 0 }
    descriptions[name] = { first_key = info[4], last_key = info[5], key_step = info[6] }
    for _, flag in ipairs(info[3]) do
      descriptions[name][flag.ok] = true
    end
  end
  return descriptions[name]
end

-- The guard asks COMMAND GETKEYS before each command. Answering it here halves the trips to Redis.
local function get_keys(question)
  local about, keys = describe(question[3]), {}
  if about.movablekeys or about.first_key == 0 then
    return ask(question)
  end
  local last = about.last_key < 0 and #question + 1 + about.last_key or about.last_key + 3
  for i = about.first_key + 3, last, about.key_step do
    keys[#keys + 1] = question[i]
  end
  return keys
end

-- What a script sees

local is_read_only, seconds_waited, lua_seconds = false, 0, 0

local function run_for_script(words)
  local command = {}
  for i = 1, words.n or #words do
    if type(words[i]) ~= "string" and type(words[i]) ~= "number" then
      return { err = "ERR Lua redis lib command arguments must be strings or integers" }
    end
    command[i] = tostring(words[i])
  end
  if #command == 0 then
    return { err = "ERR Please specify at least one argument for this redis lib call" }
  elseif describe(command[1]).noscript then
    return { err = "ERR This Redis command is not allowed from script" }
  elseif is_read_only and describe(command[1]).write then
    return { err = "ERR Write commands are not allowed from read-only scripts." }
  elseif command[1] == "COMMAND" and command[2] == "GETKEYS" and command[3] then
    return get_keys(command)
  end
  return ask(command)
end

local library = {}

-- `redis.pcall` for a table of words. The guard calls this, since unpacking them would use the stack again.
function library.pcall_list(words)
  local started = os.clock()
  local reply = run_for_script(words)
  seconds_waited = seconds_waited + os.clock() - started
  return reply
end

-- These two read `arg`, since `...` would copy the arguments on the stack, which a Go function does not.
-- selene: allow(unused_variable)
function library.pcall(...)
  return library.pcall_list(arg)
end

-- selene: allow(unused_variable)
function library.call(...)
  local reply = library.pcall_list(arg)
  if type(reply) == "table" and reply.err then
    error(reply)
  end
  return reply
end

function library.error_reply(text)
  return { err = text }
end

function library.status_reply(text)
  return { ok = text }
end

-- cjson, cmsgpack, struct and bit are left out, because Upstash does not document them.
local globals = { redis = library }
for name in
  string.gmatch(
    [[assert error getmetatable ipairs math next pairs pcall rawequal rawget rawset select setmetatable
    string table tonumber tostring type unpack xpcall _VERSION]],
    "%S+"
  )
do
  -- selene: allow(global_usage)
  globals[name] = _G[name]
end

local function environment(keys, arguments)
  local visible = { KEYS = keys, ARGV = arguments }
  for name, value in pairs(globals) do
    visible[name] = value
  end
  return setmetatable(visible, {
    __index = function(_, name)
      error("Script attempted to access nonexistent global variable '" .. name .. "'", 2)
    end,
    __newindex = function()
      error("Attempt to modify a readonly table", 2)
    end,
  })
end

-- Script commands. Each sends Redis one billed command, so that its statistics match those of C Lua.

local scripts = {}

-- Redis judges the flags in the first line, and works out the digest.
local function load_script(source)
  local shebang = string.sub(source, 1, 2) == "#!" and string.match(source, "^[^\n]*") or ""
  local digest = ask({ "EVAL", shebang .. "\nreturn redis.sha1hex(ARGV[1])", "0", source })
  if type(digest) == "string" and not scripts[digest] then
    local body, problem = loadstring(string.sub(source, #shebang + 1), "user_script")
    if not body then
      return { err = "ERR Error compiling script (new function): " .. problem }
    end
    scripts[digest] = { body = body, shebang = shebang }
  end
  return digest
end

local function run_script(script, name, command)
  local keys, arguments, key_count = {}, {}, tonumber(command[3] or "")
  if not key_count or key_count < 0 or key_count > #command - 3 then
    return { err = "ERR Number of keys can't be greater than number of args" }
  end
  for i = 4, #command do
    table.insert(i - 3 <= key_count and keys or arguments, command[i])
  end
  is_read_only = string.sub(name, -3) == "_RO" or string.find(script.shebang, "no-writes", 1, true) ~= nil
  setfenv(script.body, environment(keys, arguments))
  seconds_waited = 0
  local started = os.clock()
  local ok, reply = pcall(script.body)
  lua_seconds = os.clock() - started - seconds_waited
  if ok or (type(reply) == "table" and reply.err) then
    return reply or false
  end
  return { err = "ERR " .. tostring(reply) }
end

local function manage_scripts(command)
  local action = string.upper(command[2] or "")
  if action == "LOAD" and #command == 3 then
    return load_script(command[3])
  end
  local reply = ask(command)
  if action == "FLUSH" then
    scripts = {}
  elseif action == "EXISTS" then
    for i = 1, #reply do
      reply[i] = scripts[string.lower(command[i + 2])] and 1 or 0
    end
  end
  return reply
end

local function execute(command)
  local name = string.upper(command[1])
  if (name == "EVAL" or name == "EVAL_RO") and command[2] then
    local digest = load_script(command[2])
    if type(digest) ~= "string" then
      return digest
    end
    return run_script(scripts[digest], name, command)
  elseif (name == "EVALSHA" or name == "EVALSHA_RO") and command[2] then
    local script = scripts[string.lower(command[2])]
    local admitted = ask({ "EVAL", (script and script.shebang or "") .. "\nreturn 1", "0" })
    if not script then
      return { err = "NOSCRIPT No matching script. Please use EVAL." }
    end
    return admitted ~= 1 and admitted or run_script(script, name, command)
  elseif name == "SCRIPT" then
    return manage_scripts(command)
  elseif name == "LUATIME" then
    return lua_seconds * 1e6
  end
  return ask(command)
end

-- The client

local listener = assert(net.Listen("unix", os.getenv("WEIR_BRIDGE_SOCKET")))
print("Ready to accept connections")
local client = assert(listener:Accept())
listener:Close()
local read_client = reader(client)

-- Redis checks each command as it is queued, and the bridge runs them, since some may be scripts.
local function transact()
  local commands, refused = {}, false
  write(client, ask({ "MULTI" }))
  local command = read_client()
  while string.upper(command[1]) ~= "EXEC" do
    local queued = ask(command)
    commands[#commands + 1], refused = command, refused or queued.err
    write(client, queued)
    command = read_client()
  end
  if refused then
    return ask(command)
  end
  ask({ "DISCARD" })
  local replies = {}
  for i, queued in ipairs(commands) do
    replies[i] = execute(queued)
  end
  return replies
end

while true do
  local command = read_client()
  if string.upper(command[1]) == "MULTI" then
    write(client, transact())
  else
    write(client, execute(command))
  end
end
