import { limitChecks } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default {
  title: "Limit API, new keys one at a time, Redis 20 ms away",
  ...limitChecks("usual", "customer-{n}"),
  redisDelayMs: 20,
  connections: 1,
} satisfies Load;
