-- Decides what has been purged. Each cache has two keys for that:
--
--   head   "<epoch> <sequence> <floor> <purges> <expires_at> <evicted_at> <recent_since> <recent>"
--   log    a sorted set from "h<selector>" (hard) or "s<selector>" (soft) to its last sequence
--
-- Each purge raises the sequence. `recent` repeats every purge after `recent_since`, each as
-- "<member>:<sequence>", so that most reads need no look at the log.
--
-- Entries and leases carry a mark: the epoch and sequence at which they were known to be good,
-- and the selectors that would purge them. Losing either key voids marks; it never restores one.
local cache = { heads = {} }

-- Always in the log, so that its absence shows that Redis has evicted the log.
cache.SENTINEL = "!"

function cache.parse_head(key, log, text)
  local epoch, sequence, floor, purges, expires_at, rest =
    string.match(text or "", "^(%d+) (%d+) (%d+) (%d+) (%d+)(.*)$")
  -- A head that version 0.1 wrote ends after `expires_at`.
  local evicted_at, recent_since, recent = string.match(rest or "", "^ (%d+) (%d+)(.*)$")
  return {
    key = key,
    log = log,
    epoch = epoch,
    sequence = tonumber(sequence or 0),
    floor = tonumber(floor or 0),
    purges = tonumber(purges or 0),
    expires_at = tonumber(expires_at or 0),
    evicted_at = tonumber(evicted_at or 0),
    recent_since = tonumber(recent_since or sequence or 0),
    recent = recent or "",
    scores = {},
    unread = {},
  }
end

-- Every request starts with its cache's two keys.
function cache.take_head()
  local key, log = take.key(), take.key()
  cache.heads[key] = cache.heads[key] or cache.parse_head(key, log, batch.strings()[key])
  return cache.heads[key]
end

local function summary(head)
  local numbers = { head.sequence, head.floor, head.purges, head.expires_at, head.evicted_at }
  return head.epoch .. string.format(" %.0f %.0f %.0f %.0f %.0f", unpack(numbers))
end

function cache.save_head(head)
  local life_ms = batch.integer(math.max(head.expires_at - batch.now, 1))
  batch.call("SET", head.key, summary(head) .. " " .. batch.integer(head.recent_since) .. head.recent, "PX", life_ms)
  if head.purges > 0 then
    batch.call("PEXPIRE", head.log, life_ms)
  end
end

-- Makes the head last for `life_ms`, and starts an epoch if there is none.
function cache.keep_head(head, life_ms, new_epoch)
  if head.epoch and head.expires_at >= batch.now + life_ms then
    return
  end
  -- A quarter more than is needed, so that the writes that follow need not do this again.
  local kept = setmetatable({ expires_at = batch.now + math.floor(life_ms * 1.25) }, { __index = head })
  if not head.epoch then
    kept.epoch, kept.sequence, kept.floor, kept.purges = new_epoch, batch.now, 0, 0
    kept.recent_since, kept.recent = batch.now, ""
    batch.call("UNLINK", head.log)
  end
  cache.save_head(kept)
  -- A full Redis refuses that write, so the other requests of this call see the change only now.
  for field, value in pairs(kept) do
    head[field] = value
  end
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

-- Announces a mark that will be judged, so that one read of the log serves all of them.
function cache.expect(head, mark)
  if is_in_range(head, mark) and mark.sequence < head.recent_since then
    want(head, cache.SENTINEL)
    for selector in string.gmatch(mark.selectors, "%S+") do
      want(head, "h" .. selector)
      want(head, "s" .. selector)
    end
  end
end

-- The last sequence of each purge that could concern `mark`. Nil if the log is gone.
local function purges_for(head, mark)
  if mark.sequence >= head.recent_since then
    if not head.recent_scores then
      head.recent_scores = {}
      for member, sequence in string.gmatch(head.recent, " ([^:]+):(%d+)") do
        head.recent_scores[member] = tonumber(sequence)
      end
    end
    return head.recent_scores
  end
  cache.expect(head, mark)
  for i, score in ipairs(batch.call_sliced("ZMSCORE", head.log, head.unread)) do
    -- The sentinel's score is infinite, which gopher-lua cannot read as a number.
    local member = head.unread[i]
    head.scores[member] = score and (member == cache.SENTINEL or tonumber(score) or false)
  end
  head.unread = {}
  return head.scores[cache.SENTINEL] and head.scores or nil
end

-- Returns "good", "hard", or "soft" and the time of that purge.
function cache.judge(head, mark)
  if not is_in_range(head, mark) then
    return "hard"
  elseif mark.sequence == head.sequence then
    return "good"
  end
  local purges, soft_at = purges_for(head, mark), nil
  if not purges then
    return "hard"
  end
  for selector in string.gmatch(mark.selectors, "%S+") do
    local hard, soft = purges["h" .. selector] or 0, purges["s" .. selector] or 0
    if hard > mark.sequence then
      return "hard"
    elseif soft > mark.sequence then
      soft_at = math.min(soft, soft_at or batch.now)
    end
  end
  return soft_at and "soft" or "good", soft_at
end

-- Every reply starts with the head's first six fields as they are now, or "" if there is no head.
function cache.reply(head, result)
  return { head.epoch and summary(head) or "", result or false }
end
