-- Decides what has been purged. Each cache has two keys for that:
--
--   head   "<epoch> <sequence> <floor> <purges> <expires_at>"; each purge raises the sequence
--   log    a sorted set from "h<selector>" (hard) or "s<selector>" (soft) to its last sequence
--
-- Entries and leases carry a mark: the epoch and sequence at which they were known to be good,
-- and the selectors that would purge them. Losing either key voids marks; it never restores one.
local cache = { heads = {} }

-- Always in the log, so that its absence shows an eviction.
cache.SENTINEL = "!"

-- Every request starts with its cache's two keys.
function cache.take_head()
  local key, log = take.key(), take.key()
  if not cache.heads[key] then
    local epoch, sequence, floor, purges, expires_at =
      string.match(batch.strings()[key] or "", "^(%d+) (%d+) (%d+) (%d+) (%d+)$")
    cache.heads[key] = {
      key = key,
      log = log,
      epoch = epoch,
      sequence = tonumber(sequence or 0),
      floor = tonumber(floor or 0),
      purges = tonumber(purges or 0),
      expires_at = tonumber(expires_at or 0),
      scores = {},
      unread = {},
    }
  end
  return cache.heads[key]
end

function cache.save_head(head)
  local life_ms = batch.integer(math.max(head.expires_at - batch.now, 1))
  local text =
    string.format("%s %.0f %.0f %.0f %.0f", head.epoch, head.sequence, head.floor, head.purges, head.expires_at)
  batch.call("SET", head.key, text, "PX", life_ms)
  if head.purges > 0 then
    batch.call("PEXPIRE", head.log, life_ms)
  end
end

-- Makes the head last for `life_ms`, and starts an epoch if there is none.
function cache.keep_head(head, life_ms, new_epoch)
  if head.expires_at >= batch.now + life_ms then
    return
  end
  -- The surplus spares the writes that follow from doing this again.
  local kept = setmetatable({ expires_at = batch.now + math.floor(life_ms * 1.25) }, { __index = head })
  if not head.epoch then
    kept.epoch, kept.sequence = new_epoch, batch.now
    batch.call("UNLINK", head.log)
  end
  cache.save_head(kept)
  -- Only now, since a full Redis refuses the write.
  head.epoch, head.sequence, head.expires_at = kept.epoch, kept.sequence, kept.expires_at
end

local function is_in_range(head, mark)
  return mark and head.epoch == mark.epoch and mark.sequence >= head.floor and mark.sequence <= head.sequence
end

local function want(head, member)
  if head.scores[member] == nil then
    head.scores[member] = false
    head.unread[#head.unread + 1] = member
  end
end

-- Announces a mark that will be judged, so that one command serves all of them.
function cache.expect(head, mark)
  if is_in_range(head, mark) and mark.sequence < head.sequence then
    want(head, cache.SENTINEL)
    for selector in string.gmatch(mark.selectors, "%S+") do
      want(head, "h" .. selector)
      want(head, "s" .. selector)
    end
  end
end

local function read_log(head)
  for i, score in ipairs(batch.call_sliced("ZMSCORE", head.log, head.unread)) do
    -- The sentinel's score is infinite, which gopher-lua cannot read as a number.
    local member = head.unread[i]
    head.scores[member] = score and (member == cache.SENTINEL or tonumber(score) or false)
  end
  head.unread = {}
end

-- Returns "good", "hard", or "soft" and the time of that purge.
function cache.judge(head, mark)
  if not is_in_range(head, mark) then
    return "hard"
  elseif mark.sequence == head.sequence then
    return "good"
  end
  cache.expect(head, mark)
  read_log(head)
  if not head.scores[cache.SENTINEL] then
    return "hard"
  end
  local soft_at
  for selector in string.gmatch(mark.selectors, "%S+") do
    local hard, soft = head.scores["h" .. selector] or 0, head.scores["s" .. selector] or 0
    if hard > mark.sequence then
      return "hard"
    elseif soft > mark.sequence then
      soft_at = math.min(soft, soft_at or batch.now)
    end
  end
  return soft_at and "soft" or "good", soft_at
end

-- Starts a reply with the head as it is now.
function cache.reply(head, results)
  return { head.epoch or "0", head.sequence, results }
end
