-- A "label" is a key as the dashboard shows it: masked if it may be a secret, then encrypted.

-- The label of each key in limit_assignments. Older assignments have none.
CREATE TABLE limit_labels (id TEXT PRIMARY KEY, label TEXT NOT NULL) WITHOUT ROWID;

-- Who was refused, by the hour.
CREATE TABLE limit_refusals (
  hour INTEGER NOT NULL,
  -- '<limit name>:<keyed hash of the key>'
  id TEXT NOT NULL,
  label TEXT NOT NULL,
  route TEXT,
  count INTEGER NOT NULL,
  last_at INTEGER NOT NULL,
  PRIMARY KEY (hour, id)
) WITHOUT ROWID;

CREATE TABLE limit_bans (
  -- A keyed hash of the network.
  id TEXT PRIMARY KEY,
  -- The network and the note, encrypted.
  details TEXT NOT NULL,
  -- This ban's part of limit_ban_list.
  entries TEXT NOT NULL,
  expires_at INTEGER NOT NULL
) WITHOUT ROWID;

-- All bans in one row, in the form that checks read. Redis holds a copy.
CREATE TABLE limit_ban_list (version INTEGER NOT NULL, entries TEXT NOT NULL);
INSERT INTO limit_ban_list VALUES (0, '');

-- What keys have used while Redis was down, under on_outage = "database".
CREATE TABLE limit_usage (
  id TEXT PRIMARY KEY,
  usage TEXT NOT NULL,
  expires_at INTEGER NOT NULL
) WITHOUT ROWID;

-- Bounds the rows that visitors can make Weir write. Each row moves spent_until later, and writes
-- stop while it is too far ahead of the clock.
CREATE TABLE limit_budgets (name TEXT PRIMARY KEY, spent_until INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO limit_budgets VALUES ('refusals', 0), ('usage', 0);
