// One data centre's Cache API. Miniflare's own runs on the real clock, so nothing in it would expire.

const MOST_BYTES = 256 * 2 ** 20;
const ENTRY_OVERHEAD_BYTES = 1024;

interface Entry {
  body: ArrayBuffer;
  status: number;
  headers: [string, string][];
  storedAt: number;
  lifetimeMs: number;
}

type Key = string | Request;

const urlOf = (key: Key): string => (typeof key === "string" ? key : key.url);

function lifetimeMs(headers: Headers): number {
  const control = headers.get("cache-control") ?? "";
  if (headers.has("set-cookie") || /no-store|no-cache|private/i.test(control)) return 0;
  return 1000 * Number((/s-maxage=(\d+)/i.exec(control) ?? /max-age=(\d+)/i.exec(control))?.[1] ?? 0);
}

class SimulatedCache {
  /** Oldest first. */
  readonly #entries = new Map<string, Entry>();
  #bytes = 0;

  async match(key: Key): Promise<Response | undefined> {
    const entry = this.#entries.get(urlOf(key));
    if (!entry || Date.now() >= entry.storedAt + entry.lifetimeMs) return undefined;
    const age = String(Math.floor(Math.max(0, Date.now() - entry.storedAt) / 1000));
    return new Response(entry.body, { status: entry.status, headers: [...entry.headers, ["age", age]] });
  }

  async put(key: Key, response: Response): Promise<void> {
    const { status, headers } = response;
    const body = await response.arrayBuffer();
    this.#remove(urlOf(key));
    const entry = { body, status, headers: [...headers], storedAt: Date.now(), lifetimeMs: lifetimeMs(headers) };
    this.#entries.set(urlOf(key), entry);
    this.#bytes += body.byteLength + ENTRY_OVERHEAD_BYTES;
    for (const url of this.#entries.keys()) {
      if (this.#bytes <= MOST_BYTES) break;
      this.#remove(url);
    }
  }

  async delete(key: Key): Promise<boolean> {
    return this.#remove(urlOf(key));
  }

  #remove(url: string): boolean {
    const entry = this.#entries.get(url);
    if (entry) this.#bytes -= entry.body.byteLength + ENTRY_OVERHEAD_BYTES;
    return this.#entries.delete(url);
  }
}

export function simulateCacheApi(): void {
  const named = new Map<string, SimulatedCache>();
  const open = async (name: string) => named.get(name) ?? named.set(name, new SimulatedCache()).get(name);
  Object.defineProperty(globalThis, "caches", { value: { default: new SimulatedCache(), open } });
}
