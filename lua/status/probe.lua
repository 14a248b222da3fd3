-- Tries what Weir's scripts rely on and Upstash does not document.
--
-- Reply:  "" or, for the first thing that differs from stock Redis, what it is and what came
-- Repeat: safe; it leaves nothing behind.
-- Cost:   three commands.
local requests = take.list(function()
  return { scratch_key = take.key() }
end)

local MICROSECONDS, MILLISECONDS = 1893456000000001, 1893456000001

local function handle(request)
  local key, many = request.scratch_key, {}
  for i = 1, 1000 do
    many[i] = i
  end
  batch.call("ZADD", key, batch.integer(MICROSECONDS), "text", MILLISECONDS, "number")
  local has_scores, scores = pcall(batch.call, "ZMSCORE", key, "text", "number")
  batch.call("DEL", key)
  if not has_scores then
    return "ZMSCORE is missing"
  end
  for _, probe in ipairs({
    { "2^53 as text", batch.integer(2 ^ 53), "9007199254740992" },
    { "a padded number", string.format("%013.0f", 42), "0000000000042" },
    { "2^40 in hex", string.format("%x", 2 ^ 40), "10000000000" },
    { "hex as a number", tonumber("10000000000", 16), 2 ^ 40 },
    { "a score of 16 digits", tonumber(scores[1]), MICROSECONDS },
    { "a number passed to a command", tonumber(scores[2]), MILLISECONDS },
    { "unpacking 1,000 values", select("#", unpack(many)), #many },
  }) do
    if probe[2] ~= probe[3] then
      return probe[1] .. " gave " .. tostring(probe[2])
    end
  end
  return ""
end

batch.run(requests, handle)
