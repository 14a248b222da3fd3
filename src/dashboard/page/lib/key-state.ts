import type { Reply } from "./api.ts";
import { duration, number, period } from "./format.ts";

/** A key's state under one limit, in plain words. */
export function describeKey(status: Reply<"peekLimit">): string {
  const { state, recorded, limit, burst, remaining, window_ms, reset_ms, retry_after_ms } = status;
  const left = number(remaining ?? 0);
  const rate = window_ms ? `${number(limit)} per ${period(window_ms)}` : `${number(limit)} at once`;
  const units = burst
    ? `It has ${left} left of a burst of ${number(burst)}, which refills at ${rate}.`
    : `It has ${left} left of ${rate}.`;
  switch (state) {
    case "exempt":
      return "It is on this limit's allow list, so it is never limited.";
    case "denied":
      return "It is on this limit's deny list, so it gets 403.";
    case "banned":
      return "It is banned, so it gets 403.";
    case "blocked":
      return "It is blocked: its limit is 0, so every check is refused.";
    case "locked_out":
      return `It is locked out${retry_after_ms ? ` for up to ${duration(retry_after_ms)}` : ""}.`;
    case "unused":
      return recorded ? units : `Nothing is recorded for this key. Its limit is ${rate}.`;
    case "exhausted":
    case "in_use":
      return reset_ms ? `${units} That rises in ${duration(reset_ms)}.` : units;
  }
}
