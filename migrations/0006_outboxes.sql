-- An outbox holds work that Redis missed in an outage, and that no caller can be asked to repeat.
-- Cron does that work once Redis is back.

-- Page views.
CREATE TABLE counter_outbox (
  -- The row before it, plus this row's size. So the first and last rows give the table's size.
  position INTEGER PRIMARY KEY,
  receipt TEXT NOT NULL,
  -- As in the counters' log in Redis.
  call TEXT NOT NULL
) STRICT;

-- The paths that a POST or the like has changed.
CREATE TABLE cache_outbox (
  cache TEXT NOT NULL,
  -- '*' stands for the whole cache.
  path TEXT NOT NULL,
  PRIMARY KEY (cache, path)
) STRICT, WITHOUT ROWID;

-- Cron looks at the topics' backlog each minute of an outage, and must not read all of it.
CREATE INDEX topic_backlog_topic ON topic_backlog (topic, position);
