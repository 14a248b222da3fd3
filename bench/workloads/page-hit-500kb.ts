import { cacheHits } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default { title: "Cache hit, one page of 500 KB", ...cacheHits(500 * 1024), connections: 16 } satisfies Load;
