-- Stands before a script that has the key-locking flag, and refuses what Upstash then refuses.
-- It is joined into one line, so that errors keep the script's own line numbers.
local real, declared = redis, {}
for _, key in ipairs(KEYS) do
  declared[key] = true
end

local function refusal(...)
  -- Redis knows which arguments are keys, and Upstash does not bill COMMAND.
  for _, key in ipairs(real.pcall("COMMAND", "GETKEYS", ...)) do
    if not declared[key] then
      return { err = "ERR Dynamic keys are not allowed in Lua scripts when 'allow-key-locking' is set: " .. key }
    end
  end
end

-- selene: allow(unused_variable)
local redis = setmetatable({
  call = function(...)
    local refused = refusal(...)
    if refused then
      error(refused)
    end
    return real.call(...)
  end,
  pcall = function(...)
    return refusal(...) or real.pcall(...)
  end,
}, { __index = real })
