local hex = {}

-- Reads a number in a stored value. One that is damaged, or too large for a double, counts as 0.
function hex.read(text)
  return #text <= 13 and tonumber(text, 16) or 0
end
