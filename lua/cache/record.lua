-- One key holds an entry and the lease on its next fill. Either line may be empty:
--
--   <holder> <ends_at> <epoch> <sequence> <selectors>
--   <id> <fresh_until> <ends_at> <epoch> <sequence> <selectors>
--   <payload>
--
-- A large payload has a key of its own, so that no script has to copy it. Then this one is
-- "@<length>". What does not parse, or has ended, is absent.
local function parse_lease(text)
  local holder, ends_at, epoch, sequence, selectors = string.match(text, "^(%S+) (%d+) (%d+) (%d+) ([^\n]*)\n")
  ends_at = tonumber(ends_at or 0)
  if ends_at > batch.now then
    return { holder = holder, ends_at = ends_at, epoch = epoch, sequence = tonumber(sequence), selectors = selectors }
  end
end

function cache.parse_entry(text)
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

-- A payload that starts with "n" is a number that has been incremented.
function cache.is_count(entry)
  return entry and string.sub(entry.text, entry.payload_at, entry.payload_at) == "n"
end

-- When the entry stops being fresh, which a soft purge brings forward. Nil if it is purged or absent.
function cache.fresh_until(head, entry)
  local verdict, purged_at = cache.judge(head, entry)
  return verdict ~= "hard" and math.min(entry.fresh_until, purged_at or entry.fresh_until) or nil
end

function cache.is_fresh(head, entry)
  return batch.now < (cache.fresh_until(head, entry) or 0)
end

local records = {}

-- Takes a key, and gives the entry and the lease that it holds.
function cache.take_record(head)
  local key = take.key()
  if not records[key] then
    local text = batch.strings()[key] or ""
    records[key] = { key = key, lease = parse_lease(text), entry = cache.parse_entry(text) }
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

-- A fill that outlasts its lease can still be stored, as long as the head is there.
local LONGEST_FILL_MS = 10 * 60 * 1000

-- Who has the lease on a record: an id, a hit-for-pass marker, or nil.
function cache.holder(head, record)
  return record.lease and cache.judge(head, record.lease) == "good" and record.lease.holder or nil
end

-- Gives the lease to `request.id` for `request.lease_ms`. `entry` is what the record is to keep.
function cache.lease(head, record, entry, request, selectors)
  cache.keep_head(head, math.max(request.lease_ms, LONGEST_FILL_MS), request.id)
  local previous = record.entry
  cache.save(record, {
    holder = request.id,
    ends_at = batch.now + request.lease_ms,
    epoch = head.epoch,
    sequence = head.sequence,
    -- The next version is likely to have the tags of the last.
    selectors = previous and previous.selectors or selectors,
  }, entry)
end
