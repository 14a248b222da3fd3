-- Reads the events after an id, or from "oldest" or "latest".
--
-- Reply:  {the id to go on from, whether events before these are gone, whether more may follow, {{id, at, payload}, ...}}
-- Repeat: safe.
-- Cost:   1 command per 50 events. Readers at the same place share it.
local requests = take.list(function()
  return { topic = take.key(), after = take.text(), limit = take.number(), max_bytes = take.number() }
end)

local PAGE = 50
local BYTES_PER_EVENT = 200
-- All the readers in this call share its bytes.
local call = { bytes_left = requests[1].max_bytes, pages = {} }

local function page_from(topic, id)
  local name, pages = topic .. " " .. id, call.pages
  pages[name] = pages[name] or batch.call("XRANGE", topic, id, "+", "COUNT", batch.integer(PAGE + 1))
  return pages[name]
end

local function begin(topic)
  call.pages = {}
  return stream.begin(topic)
end

-- The id just before the oldest event, and the page that starts there.
local function oldest(topic)
  local page = page_from(topic, "-")
  local epoch, n = stream.split(page[1] and page[1][1] or begin(topic))
  return epoch .. "-" .. batch.integer(math.max(n - 1, 0)), page
end

local function locate(topic, after)
  if after == "latest" then
    return stream.last_id(topic) or begin(topic), {}, false
  elseif after == "oldest" or after == "0-0" then
    local cursor, page = oldest(topic)
    return cursor, page, after == "0-0" and select(2, stream.split(cursor)) > 0
  end
  local page = page_from(topic, after)
  local first = page[1] and page[1][1]
  if first == after or first == stream.following(after) then
    return after, page, false
  end
  local cursor, first_page = oldest(topic)
  return cursor, first_page, true
end

batch.run(requests, function(request)
  local topic, limit = request.topic, request.limit
  local cursor, page, has_missed = locate(topic, request.after)
  local events = {}
  while true do
    for _, entry in ipairs(page) do
      local id, payload, at = entry[1], entry[2][2] or "", entry[2][4] or ""
      if id ~= cursor then
        if #events == limit or call.bytes_left < 0 then
          return { cursor, has_missed, true, events }
        end
        call.bytes_left = call.bytes_left - #payload - BYTES_PER_EVENT
        events[#events + 1], cursor = { id, tonumber(at) or 0, payload }, id
      end
    end
    if #page <= PAGE then
      return { cursor, has_missed, false, events }
    end
    page = page_from(topic, cursor)
  end
end)
