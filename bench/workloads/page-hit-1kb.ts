import { cacheHits } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default { title: "Cache hit, one page of 1 KB", ...cacheHits(1024) } satisfies Load;
