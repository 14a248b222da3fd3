import { limitConfig, skewed } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default {
  title: "Limit API, 50,000 keys of skewed popularity",
  config: limitConfig("visitor"),
  baseline: "limit",
  requests: () =>
    Array.from({ length: 50_000 }, (_, n) => ({
      method: "POST",
      path: "/_weir/v1/limits/visitor",
      body: { key: `customer-${skewed(`check ${n}`, 50_000)}` },
    })),
} satisfies Load;
