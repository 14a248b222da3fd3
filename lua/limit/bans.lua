-- The ban list: "<version> ", then ",<start of a masked address>:<12 hex digits: until when>" for
-- each entry. `ban.rs` says how addresses are masked.
local bans = {}

function bans.include(list, address)
  for length = 1, #address do
    local start = "," .. string.sub(address, 1, length)
    if not string.find(list, start, 1, true) then
      return false
    end
    local at = string.find(list, start .. ":", 1, true)
    while at do
      if hex.read(string.sub(list, at + #start + 1, at + #start + 12)) > batch.now then
        return true
      end
      at = string.find(list, start .. ":", at + 1, true)
    end
  end
  return false
end

-- The list, unless the caller has this version.
function bans.unless_known(list, version)
  return string.sub(list, 1, #version + 1) ~= version .. " " and list
end
