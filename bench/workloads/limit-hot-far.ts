import { limitChecks } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default {
  title: "Limit API, one hot key, Redis 20 ms away",
  ...limitChecks("hot", "customer"),
  redisDelayMs: 20,
  connections: 8,
} satisfies Load;
