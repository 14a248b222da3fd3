import type { Load } from "../workload.ts";
import underLoad from "./in-process.ts";

export default { ...underLoad, title: "A check inside a Hono app, one at a time", connections: 1 } satisfies Load;
