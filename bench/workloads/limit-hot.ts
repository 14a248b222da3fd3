import { limitChecks } from "../inputs.ts";
import type { Load } from "../workload.ts";

export default { title: "Limit API, one hot key", ...limitChecks("hot", "customer") } satisfies Load;
