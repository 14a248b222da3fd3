import { limitChecks } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default { title: "Limit API, every key new", ...limitChecks("usual", "customer-{n}") } satisfies Load;
