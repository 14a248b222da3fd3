// A month's use and bill, scaled up from a replay. The allowances and prices are the vendors' of 2026.
import { DOLLARS_PER_COMMAND } from "../../local/front/database.ts";
import { MINUTE_MS, type Tally, type Use } from "./play.ts";

export const DAYS_IN_MONTH = 30;
const MINUTES_IN_DAY = 1440;
const DAY_MS = MINUTES_IN_DAY * MINUTE_MS;

/** What the free plans give. */
export const ALLOWANCES = {
  commands: { label: "Redis commands", free: 500_000, per: "month" },
  gigabytes: { label: "GB of Redis transfer", free: 10, per: "month" },
  requests: { label: "Worker requests", free: 100_000, per: "day" },
  rowsRead: { label: "D1 rows read", free: 5_000_000, per: "day" },
  rowsWritten: { label: "D1 rows written", free: 100_000, per: "day" },
} as const;

export type Resource = keyof typeof ALLOWANCES;

/** Upstash's smallest fixed plan, which does not meter commands. */
const FIXED_PLAN = { dollars: 10, gigabytes: 50 };
const WORKERS_PAID_DOLLARS = 5;

export interface Plan {
  name: string;
  dollars: number;
}

export interface Month {
  /** How much time the estimate is scaled up from. */
  loggedDays: number;
  use: Record<Resource, number>;
  /** Each use as a share of its free allowance. */
  shareOfFree: Record<Resource, number>;
  runsOutFirst: Resource;
  upstash: Plan;
  cloudflare: Plan;
}

const beyond = (use: number, included: number): number => Math.max(0, use - included);

function upstashPlan({ use, shareOfFree }: Pick<Month, "use" | "shareOfFree">): Plan {
  if (shareOfFree.commands <= 1 && shareOfFree.gigabytes <= 1) return { name: "free", dollars: 0 };
  const dollars = use.commands * DOLLARS_PER_COMMAND + beyond(use.gigabytes, 200) * 0.03;
  const fixedIsCheaper = dollars > FIXED_PLAN.dollars && use.gigabytes <= FIXED_PLAN.gigabytes;
  return fixedIsCheaper ? { name: "fixed", dollars: FIXED_PLAN.dollars } : { name: "pay as you go", dollars };
}

/** One plan covers both Workers and D1. */
function cloudflarePlan({ use, shareOfFree }: Pick<Month, "use" | "shareOfFree">): Plan {
  const { requests, rowsRead, rowsWritten } = shareOfFree;
  if (Math.max(requests, rowsRead, rowsWritten) <= 1) return { name: "Workers Free", dollars: 0 };
  const perMillion =
    beyond(use.requests, 10e6) * 0.3 + beyond(use.rowsRead, 25e9) * 0.001 + beyond(use.rowsWritten, 50e6);
  return { name: "Workers Paid", dollars: WORKERS_PAID_DOLLARS + perMillion / 1e6 };
}

/**
 * @param replayed What the log's requests used, with the cron runs that followed them.
 * @param idleRun What one cron run uses in a minute with no request.
 */
export function estimateMonth(
  replayed: Use & Pick<Tally, "cronRuns">,
  idleRun: Use,
  requests: number,
  spanMs: number,
): Month {
  const minutes = Math.max(replayed.cronRuns, spanMs / MINUTE_MS);
  const scale = (DAYS_IN_MONTH * MINUTES_IN_DAY) / minutes;
  const total = (name: keyof Use) => (replayed[name] + idleRun[name] * (minutes - replayed.cronRuns)) * scale;
  const use = {
    commands: Math.round(total("commands")),
    gigabytes: total("bytes") / 1e9,
    requests: Math.round((requests + minutes) * scale),
    rowsRead: Math.round(total("rowsRead")),
    rowsWritten: Math.round(total("rowsWritten")),
  };
  const resources = Object.keys(ALLOWANCES) as Resource[];
  const share = (name: Resource) =>
    use[name] / ALLOWANCES[name].free / (ALLOWANCES[name].per === "day" ? DAYS_IN_MONTH : 1);
  const shareOfFree = Object.fromEntries(resources.map((name) => [name, share(name)])) as Month["shareOfFree"];
  // A daily allowance that is too small runs out within the first day, before a monthly one that is further over.
  const lasts = (name: Resource) =>
    (ALLOWANCES[name].per === "day" && share(name) > 1 ? 1 : DAYS_IN_MONTH) / share(name);
  return {
    loggedDays: (minutes * MINUTE_MS) / DAY_MS,
    use,
    shareOfFree,
    runsOutFirst: resources.reduce((first, name) => (lasts(name) < lasts(first) ? name : first)),
    upstash: upstashPlan({ use, shareOfFree }),
    cloudflare: cloudflarePlan({ use, shareOfFree }),
  };
}
