-- Adds lines to the byte budget's journal, which `ledger.lua` describes.
local journal = {}

-- A cache with no budget has no journal.
function journal.take()
  return take.optional(function()
    return { key = take.key(), life_ms = take.text() }
  end)
end

-- Returns the journal's length before and after.
function journal.append(target, text)
  if not target or text == "" then
    return { 0, 0 }
  end
  local length = batch.call("APPEND", target.key, text)
  if length == #text then
    batch.call("PEXPIRE", target.key, target.life_ms)
  end
  return { length - #text, length }
end
