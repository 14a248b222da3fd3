-- Adds lines to the byte budget's write log, which `ledger.lua` describes.
local write_log = {}
cache.write_log = write_log

-- A cache with no budget has no write log.
function write_log.take()
  return take.optional(function()
    return { key = take.key(), life_ms = take.text() }
  end)
end

-- Returns the write log's length before and after.
function write_log.append(target, text)
  if not target or text == "" then
    return { 0, 0 }
  end
  local length = batch.call("APPEND", target.key, text)
  if length == #text then
    batch.call("PEXPIRE", target.key, target.life_ms)
  end
  return { length - #text, length }
end
