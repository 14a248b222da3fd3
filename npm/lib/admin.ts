// Calls to a running Weir, with its admin key.
import { setTimeout as sleep } from "node:timers/promises";
import { Failure } from "./failure.ts";
import { developmentSecrets, isLoopback, keysIn, readSecrets } from "./secrets.ts";

const TIMEOUT_MS = 60_000;
const PAUSES_MS = [500, 2000, 5000];

/** The key is WEIR_ADMIN_KEY, from the file or else the environment. A loopback address falls back on the local one. */
export function findWeir(address: string, secretsFile?: string): { origin: string; key: string } {
  const bare = !address.includes("://");
  const url = URL.parse(bare ? `https://${address}` : address);
  if (!url) throw new Failure(`"${address}" is not a URL`);
  if (bare && isLoopback(url)) url.protocol = "http:";
  if (url.protocol !== "https:" && !isLoopback(url)) {
    throw new Failure(`the admin key would travel unencrypted: use https://${url.host}`);
  }
  const given = (secretsFile ? readSecrets(secretsFile) : process.env).WEIR_ADMIN_KEY;
  const [key] = keysIn(given || (isLoopback(url) ? developmentSecrets(".").WEIR_ADMIN_KEY : ""));
  if (!key) throw new Failure("set WEIR_ADMIN_KEY, or name a file that has it with --secrets-file");
  return { origin: url.origin, key };
}

export class AdminApi {
  readonly origin: string;
  readonly #key: string;

  constructor(address: string, secretsFile?: string) {
    const { origin, key } = findWeir(address, secretsFile);
    this.origin = origin;
    this.#key = key;
  }

  /** The JSON reply to a call under /_weir/v1. It must be safe to repeat, because a passing fault is retried. */
  async call<T>(method: string, path: string, body?: unknown, headers: Record<string, string> = {}): Promise<T> {
    const init = {
      method,
      headers: { ...headers, authorization: `Bearer ${this.#key}` },
      body: JSON.stringify(body),
      redirect: "manual" as const,
    };
    for (let attempt = 0; ; attempt++) {
      let [problem, passing] = ["", true];
      try {
        const signal = AbortSignal.timeout(TIMEOUT_MS);
        const response = await fetch(`${this.origin}/_weir/v1${path}`, { ...init, signal });
        const reply = await response.json().catch(() => undefined);
        if (response.ok && reply) return reply;
        problem = `answered ${response.status}: ${reply?.detail ?? "this does not look like Weir"}`;
        passing = [409, 429, 502, 503, 504].includes(response.status);
      } catch (error) {
        const { cause, message } = error as Error & { cause?: Error };
        problem = `did not answer: ${cause?.message || message}`;
      }
      const pause = PAUSES_MS[attempt];
      if (!passing || pause === undefined) throw new Failure(`${this.origin} ${problem}`);
      await sleep(pause);
    }
  }
}
