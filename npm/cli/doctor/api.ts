import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { LOCAL_SECRETS } from "../../local/bindings.ts";

const LONGEST_QUOTE = 120;
const PAUSES_MS = [200, 1000, 2000, 4000, 8000];

/** A local Worker's API, for which an answer that Redis did not back is an error. */
export class Api {
  readonly #url: string;
  readonly #signal: AbortSignal;

  constructor(url: string, signal: AbortSignal) {
    this.#url = url;
    this.#signal = signal;
  }

  // biome-ignore lint/suspicious/noExplicitAny: each trial checks the shape that it needs
  async call(method: string, path: string, body?: unknown, status = 200): Promise<any> {
    const response = await fetch(`${this.#url}/_weir/v1${path}`, {
      method,
      headers: { authorization: `Bearer ${LOCAL_SECRETS.WEIR_ADMIN_KEY}` },
      body: JSON.stringify(body),
      signal: this.#signal,
    });
    const text = await response.text();
    const reply = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : text;
    const failedJob = reply.jobs?.find((job: { status?: string }) => job.status === "failed");
    if (failedJob) throw new Error(`the cron job ${failedJob.name} failed: ${failedJob.error}`);
    if (response.status !== status) {
      throw new Error(`${method} ${path} answered ${response.status}, not ${status}: ${reply.detail ?? quote(reply)}`);
    }
    const isDegraded = reply.degraded || response.headers.has("weir-degraded");
    if (isDegraded && status !== 503) throw new Error(`${method} ${path} was degraded`);
    return reply;
  }

  /** The body of a page, through the gateway. */
  async page(path: string): Promise<string> {
    const response = await fetch(this.#url + path, { signal: this.#signal });
    if (response.headers.has("weir-degraded")) throw new Error(`the page ${path} was degraded`);
    return response.text();
  }
}

export function expect(what: string, actual: unknown, wanted: unknown): void {
  if (!isDeepStrictEqual(actual, wanted)) throw new Error(`${what}: got ${quote(actual)}, not ${quote(wanted)}`);
}

/** For what Weir does after it has answered. Each look is billed, so there are few. */
export async function expectSoon(what: string, look: () => Promise<unknown>, wanted: unknown): Promise<void> {
  let actual: unknown;
  for (const pause of PAUSES_MS) {
    await sleep(pause);
    actual = await look().catch((error: Error) => error.message);
    if (isDeepStrictEqual(actual, wanted)) return;
  }
  expect(what, actual, wanted);
}

function quote(value: unknown): string {
  const text = String(JSON.stringify(value));
  return text.length > LONGEST_QUOTE ? `${text.slice(0, LONGEST_QUOTE)}...` : text;
}
