// weir/upstash: the single-region Ratelimit of @upstash/ratelimit, on Weir's rules in code.
import { sleep } from "./client/wait.js";

/** @import { Client, Decision, Rule } from "./client/types.ts" */

/** @typedef {"ms" | "s" | "m" | "h" | "d" | "w"} Unit */
/** @typedef {`${number} ${Unit}` | `${number}${Unit}`} Duration */

/**
 * @typedef {object} RatelimitConfig
 * @property {Client} weir Takes the place of `redis`.
 * @property {Rule} limiter
 * @property {string} [prefix] Limiters with different prefixes count apart.
 * @property {number} [timeout] Allows the request after this many milliseconds. 5,000 by default; 0 never does.
 * @property {Map<string, number> | false} [ephemeralCache] Ignored: Weir remembers refusals by itself.
 * @property {boolean} [analytics] Ignored: Weir always keeps metrics.
 * @property {boolean} [enableTelemetry] Ignored: Weir sends none.
 * @property {boolean} [cacheScripts] Ignored, as in the SDK.
 * @property {false} [enableProtection]
 * @property {false} [dynamicLimits]
 */

/**
 * @typedef {object} RatelimitResponse
 * @property {boolean} success
 * @property {number} limit
 * @property {number} remaining
 * @property {number} reset When more is allowed, in milliseconds since 1970.
 * @property {Promise<unknown>} pending Already resolved.
 * @property {"timeout" | "cacheBlock" | "denyList"} [reason] "timeout" if the request was allowed without Redis.
 * @property {string} [deniedValue]
 */

const NO_DYNAMIC_LIMITS = "dynamicLimits is not supported: use plans, on a limit in weir.toml";

const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };

/** A Weir key has at most 512 bytes, and a character of a JavaScript string takes up to 3. */
const LONGEST_KEY = 170;

/** @param {Duration} duration */
function span(duration) {
  const [, count, unit] = /^(\d+)\s?(ms|s|m|h|d|w)$/.exec(duration) ?? [];
  if (!unit) throw new TypeError(`"${duration}" is not a duration such as "10 s"`);
  return `${Number(count) * UNIT_MS[/** @type {Unit} */ (unit)]}ms`;
}

/** @param {Decision} decision */
function standing({ allowed, limit, remaining, reset_ms, retry_after_ms }) {
  return { limit, remaining: remaining ?? 0, reset: Date.now() + ((allowed ? reset_ms : retry_after_ms) ?? 0) };
}

export class Ratelimit {
  /** @type {(tokens: number, window: Duration) => Rule} */
  static slidingWindow = (limit, window) => ({ algorithm: "sliding-window", limit, per: span(window) });

  /** @type {(tokens: number, window: Duration) => Rule} */
  static fixedWindow = (limit, window) => ({ algorithm: "fixed-window", limit, per: span(window) });

  static cachedFixedWindow = Ratelimit.fixedWindow;

  /** @type {(refillRate: number, interval: Duration, maxTokens: number) => Rule} */
  static tokenBucket = (limit, interval, burst) => ({ algorithm: "token-bucket", limit, per: span(interval), burst });

  #weir;
  #rule;
  #prefix;
  #name;
  #timeout;

  /** @param {RatelimitConfig} config */
  constructor({ weir, limiter, prefix = "@upstash/ratelimit", timeout = 5000, enableProtection, dynamicLimits }) {
    if (!weir) throw new TypeError("Ratelimit takes `weir`, a Weir client, in place of `redis`");
    if (enableProtection) throw new TypeError("enableProtection is not supported: use Weir's bans");
    if (dynamicLimits) throw new TypeError(NO_DYNAMIC_LIMITS);
    this.#weir = weir;
    this.#rule = limiter;
    this.#prefix = prefix;
    this.#timeout = timeout;
    // As in the SDK, limiters that share a prefix count apart if their algorithms or windows differ.
    const words = prefix.match(/[a-z0-9]+/gi) ?? ["upstash"];
    this.#name = `${words.join("-").slice(0, 30)}-${limiter.algorithm}-${limiter.per}`;
  }

  /**
   * Charges `rate`, which is 1 by default. A negative rate gives units back.
   * @type {(identifier: string, options?: { rate?: number, geo?: object, ip?: string, userAgent?: string, country?: string }) => Promise<RatelimitResponse>}
   */
  limit = async (identifier, { rate = 1 } = {}) => (await this.#check(identifier, rate)).response;

  /** @type {(identifier: string, timeout: number) => Promise<RatelimitResponse>} */
  blockUntilReady = async (identifier, timeout) => {
    if (!(timeout > 0)) throw new RangeError("timeout must be positive");
    const deadline = Date.now() + timeout;
    for (;;) {
      const { response, waitMs } = await this.#check(identifier, 1);
      if (response.success || waitMs === null) return response;
      const leftMs = deadline - Date.now();
      await sleep(Math.min(waitMs, leftMs));
      if (waitMs > leftMs) return response;
    }
  };

  /** @type {(identifier: string) => Promise<{ remaining: number, reset: number, limit: number }>} */
  getRemaining = async (identifier) => standing(await this.#weir.peekLimit(this.#name, await this.#input(identifier)));

  /** @type {(identifier: string) => Promise<void>} */
  resetUsedTokens = async (identifier) => {
    await this.#weir.resetLimit(this.#name, await this.#input(identifier));
  };

  /** @type {(options: { limit: number | false }) => Promise<void>} */
  setDynamicLimit = () => Promise.reject(new TypeError(NO_DYNAMIC_LIMITS));

  /** @type {() => Promise<{ dynamicLimit: number | null }>} */
  getDynamicLimit = () => Promise.reject(new TypeError(NO_DYNAMIC_LIMITS));

  /** @param {string} identifier */
  async #input(identifier) {
    const key = `${this.#prefix}:${identifier}`;
    if (key.length <= LONGEST_KEY) return { key, rule: this.#rule };
    // The SDK takes identifiers of any length, such as a whole token.
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(key)));
    return { key: btoa(String.fromCharCode(...digest)), rule: this.#rule };
  }

  /** @type {(identifier: string, rate: number) => Promise<Decision>} */
  async #decide(identifier, rate) {
    const input = await this.#input(identifier);
    if (rate === 0) return this.#weir.peekLimit(this.#name, input);
    if (rate < 0) return this.#weir.refundLimit(this.#name, { ...input, cost: -rate });
    return this.#weir.limit(this.#name, { ...input, cost: rate });
  }

  /** @type {(identifier: string, rate: number) => Promise<{ response: RatelimitResponse, waitMs: number | null }>} */
  async #check(identifier, rate) {
    const answered = new AbortController();
    const deadline = this.#timeout > 0 ? [sleep(this.#timeout, answered.signal)] : [];
    const decision = await Promise.race([this.#decide(identifier, rate), ...deadline]).finally(() => answered.abort());
    const pending = Promise.resolve();
    if (!decision) {
      return { response: { success: true, limit: 0, remaining: 0, reset: 0, pending, reason: "timeout" }, waitMs: 0 };
    }
    /** @type {RatelimitResponse} */
    const response = { success: decision.allowed || rate <= 0, ...standing(decision), pending };
    if (decision.allowed && decision.degraded) response.reason = "timeout";
    return { response, waitMs: decision.retry_after_ms };
  }
}
