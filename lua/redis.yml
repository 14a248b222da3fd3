# The globals of a Redis script, for selene.
base: lua51
globals:
  KEYS:
    any: true
  ARGV:
    any: true
  redis:
    any: true
  # Defined by one file of a script and used by the next.
  take:
    any: true
  calls:
    any: true
  batch:
    any: true
  buffer:
    any: true
  marks:
    any: true
  fixed_window:
    any: true
  sliding_window:
    any: true
  token_bucket:
    any: true
  hex:
    any: true
  reservations:
    any: true
  lockout:
    any: true
  bans:
    any: true
  standing:
    any: true
  actions:
    any: true
  usage:
    any: true
  rules:
    any: true
  journal:
    any: true
  repeats:
    any: true
  excess:
    any: true
  jobs:
    any: true
  store:
    any: true
  stream:
    any: true
  cache:
    any: true
