-- One key holds an entry and the lease on its next fill. Either line may be empty:
--
--   <holder> <ends_at> <epoch> <sequence> <selectors>
--   <id> <fresh_until> <ends_at> <epoch> <sequence> <selectors>
--   <payload>
--
-- What does not parse, or has ended, is absent.
local function parse_lease(text)
  local holder, ends_at, epoch, sequence, selectors = string.match(text, "^(%S+) (%d+) (%d+) (%d+) ([^\n]*)\n")
  ends_at = tonumber(ends_at or 0)
  if ends_at > batch.now then
    return { holder = holder, ends_at = ends_at, epoch = epoch, sequence = tonumber(sequence), selectors = selectors }
  end
end

local function parse_entry(text)
  local id, fresh_until, ends_at, epoch, sequence, selectors, payload_at =
    string.match(text, "^[^\n]*\n(%d+) (%d+) (%d+) (%d+) (%d+) ([^\n]*)\n()")
  ends_at = tonumber(ends_at or 0)
  if ends_at > batch.now then
    return {
      id = id,
      fresh_until = tonumber(fresh_until),
      ends_at = ends_at,
      epoch = epoch,
      sequence = tonumber(sequence),
      selectors = selectors,
      text = text,
      payload_at = payload_at,
    }
  end
end

function cache.payload(entry)
  return string.sub(entry.text, entry.payload_at)
end

local records = {}

-- Takes a key, and gives the entry and the lease that it holds.
function cache.take_record(head)
  local key = take.key()
  if not records[key] then
    local text = batch.strings()[key] or ""
    records[key] = { key = key, lease = parse_lease(text), entry = parse_entry(text) }
    cache.expect(head, records[key].lease)
    cache.expect(head, records[key].entry)
  end
  return records[key]
end

local function describe(mark)
  return string.format("%.0f %s %.0f ", mark.ends_at, mark.epoch, mark.sequence) .. mark.selectors
end

function cache.save(record, lease, entry)
  if lease or entry then
    local lines = {
      lease and lease.holder .. " " .. describe(lease) or "",
      entry and string.format("%s %.0f ", entry.id, entry.fresh_until) .. describe(entry) or "",
      entry and cache.payload(entry) or "",
    }
    local ends_at = math.max(lease and lease.ends_at or 0, entry and entry.ends_at or 0)
    batch.call("SET", record.key, table.concat(lines, "\n"), "PX", batch.integer(ends_at - batch.now))
  else
    batch.call("DEL", record.key)
  end
  record.lease, record.entry = lease, entry
end
