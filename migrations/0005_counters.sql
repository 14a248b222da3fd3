-- From here on `batch`, `batch_total` and `batch_hours` say which value in the Redis buffer last
-- reached the row, and how much of that value the row has.
ALTER TABLE counter_totals ADD COLUMN batch_visitors TEXT NOT NULL DEFAULT '{}';
-- That value's version. An older one changes nothing.
ALTER TABLE counter_totals ADD COLUMN version TEXT NOT NULL DEFAULT '';
-- Milliseconds since 1970. Until it is set, the time is the end of `batch`.
ALTER TABLE counter_totals ADD COLUMN changed_at INTEGER;
-- 1 while only visitors with credentials have been served the key's page.
ALTER TABLE counter_totals ADD COLUMN is_private INTEGER NOT NULL DEFAULT 0;

DROP INDEX counter_totals_large;

-- One HyperLogLog for each key and UTC day.
CREATE TABLE counter_uniques (
  counter TEXT NOT NULL,
  day INTEGER NOT NULL,
  key TEXT NOT NULL,
  -- Empty, or a character for each of 16,384 registers.
  registers TEXT NOT NULL DEFAULT '',
  -- Five hex digits for each visit that is not yet in `registers`: a register and its value.
  recent TEXT NOT NULL,
  PRIMARY KEY (counter, day, key)
) STRICT, WITHOUT ROWID;

-- Each key's sum over the finished hours of a ranking's window, so that a build reads few rows.
CREATE TABLE counter_windows (
  counter TEXT NOT NULL,
  hours INTEGER NOT NULL,
  since INTEGER NOT NULL,
  until INTEGER NOT NULL,
  -- A JSON object, or null if it would be too large.
  scores TEXT,
  PRIMARY KEY (counter, hours)
) STRICT;

-- One row.
CREATE TABLE counter_flush_state (
  -- Rises when a flush starts and falls when one ends. Batches shrink while it is above 1.
  unfinished INTEGER NOT NULL,
  -- The buffer's version at the last erase. What was read before it could bring the key back.
  erased_at TEXT NOT NULL
) STRICT;
INSERT INTO counter_flush_state VALUES (0, '');

-- The metrics that had no page view to travel with, as running totals at the end of each hour.
CREATE TABLE metric_totals (
  hour INTEGER PRIMARY KEY,
  -- How often these rows were written in this UTC day.
  writes INTEGER NOT NULL,
  totals TEXT NOT NULL
) STRICT;
INSERT INTO metric_totals VALUES (0, 0, '{}');
