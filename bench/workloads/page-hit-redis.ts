import { cacheHits } from "../inputs.ts";
import type { Load } from "../workload.ts";

const load = cacheHits(4096);

export default {
  ...load,
  title: "Cache hit with memory off, 1,000 pages of 4 KB",
  config: load.config.replace("\n", '\nmemory = "0s"\n'),
  requests: () => Array.from({ length: 1000 }, (_, page) => ({ path: `/posts/${page}` })),
} satisfies Load;
