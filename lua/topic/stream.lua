-- A topic is a stream whose ids are "<epoch>-<n>". The epoch is when the stream began, and n counts
-- its events from 1, so a reader's next id is known and any gap shows, that of a wipe too.
local stream = {}

function stream.split(id)
  local epoch, n = string.match(id, "^(%d+)%-(%d+)$")
  return epoch, tonumber(n)
end

function stream.following(id)
  local epoch, n = stream.split(id)
  return epoch .. "-" .. batch.integer(n + 1)
end

-- Nil for a stream that has not begun.
function stream.last_id(key)
  local last = batch.call("XREVRANGE", key, "+", "-", "COUNT", "1")[1]
  return last and last[1]
end

-- An entry with no event gives the readers of an empty topic a place, so that they too notice a wipe.
function stream.begin(key)
  local id = batch.integer(batch.now) .. "-0"
  batch.call("XADD", key, id, "begins", "1")
  return id
end
