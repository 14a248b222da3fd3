// The local Redis of `weir dev` and `weir redis`, and the switch that takes it down.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Front, type FrontOptions } from "../../local/front/index.ts";
import { listen } from "../../local/http.ts";
import { stateFolder } from "./database.ts";

/** Beyond the default Redis timeout, so that the Worker gives up on each trip. */
const SLOW_MS = 1000;

const STATES = new Map<string, { apply(front: Front): void; message: string }>([
  ["down", { apply: (front) => front.fail("down"), message: "Redis is down." }],
  ["slow", { apply: (front) => front.fail("slow", { ms: SLOW_MS }), message: `Redis takes ${SLOW_MS} ms to answer.` }],
  ["up", { apply: (front) => front.heal(), message: "Redis is up." }],
]);

/** With `persist`, its data is kept in the project's folder. */
export function startLocalRedis(folder: string, persist: boolean, options: FrontOptions = {}): Promise<Front> {
  const dataDir = persist ? join(stateFolder(folder), "weir-redis") : undefined;
  if (dataDir) mkdirSync(dataDir, { recursive: true });
  return Front.start({ ...options, dataDir });
}

/** Takes "down", "slow" and "up" over HTTP and, if `typed`, from standard input. Gives the lines that say so. */
export async function startSwitch(front: Front, typed: boolean): Promise<string> {
  const switchTo = (word: string) => {
    const state = STATES.get(word.trim().toLowerCase());
    state?.apply(front);
    console.log(state?.message ?? 'Redis can be switched "down", "slow" or "up".');
    return state?.message;
  };
  const { url } = await listen((request, response) => {
    const message = request.method === "POST" && switchTo(request.url?.slice(1) ?? "");
    response.writeHead(message ? 200 : 404).end(`${message || "POST to /down, /slow or /up."}\n`);
  });
  if (typed) createInterface(process.stdin).on("line", (line) => line.trim() && switchTo(line));
  return `To try an outage, switch Redis down, slow or up${typed ? ": type the word here and press Enter, or run" : ":"}
  curl -X POST ${url}/down`;
}
