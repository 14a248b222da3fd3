import type { Config } from "../../lib/config.ts";
import { isLoopback, keysIn, REQUIRED_SECRETS, type Secrets } from "../../lib/secrets.ts";

const SHORTEST_KEY = 16;
const KEY_LISTS = ["WEIR_API_KEY", "WEIR_ADMIN_KEY"];
const SINGLE_KEYS = ["WEIR_SECRET", "WEIR_ORIGIN_SECRET", "WEIR_JWT_SECRET"];

/** What is wrong with the secrets that are about to be uploaded. */
export function flawedSecrets(secrets: Secrets): string[] {
  const found: string[] = [];
  for (const name of [...KEY_LISTS, ...SINGLE_KEYS].filter((name) => secrets[name])) {
    const value = String(secrets[name]);
    const keys = KEY_LISTS.includes(name) ? keysIn(value) : [value];
    if (keys.some((key) => key.startsWith("local-"))) found.push(`${name} is a local development value`);
    else if (keys.some((key) => key.length < SHORTEST_KEY)) found.push(`${name} is under ${SHORTEST_KEY} characters`);
  }
  if (/[^ -~]/.test(secrets.WEIR_ORIGIN_SECRET ?? "")) {
    found.push("WEIR_ORIGIN_SECRET travels in a header, so it must be one line of ASCII");
  }
  for (const name of ["UPSTASH_REDIS_REST_URL", "CACHE_REDIS_REST_URL"].filter((name) => secrets[name])) {
    const url = URL.parse(secrets[name] ?? "");
    if (url?.protocol !== "https:" || isLoopback(url)) found.push(`${name} must be a public https:// URL`);
  }
  const webhook = secrets.WEIR_WEBHOOK_SECRET;
  if (webhook && !webhook.startsWith("whsec_")) found.push("WEIR_WEBHOOK_SECRET must start with whsec_");
  if (webhook?.startsWith(`whsec_${btoa("local-")}`)) found.push("WEIR_WEBHOOK_SECRET is a local development value");
  return found;
}

export function missingSecrets(config: Config, present: string[]): string[] {
  const needed = [...REQUIRED_SECRETS];
  if (Object.values(config.queues ?? {}).some((queue) => queue.push)) needed.push("WEIR_WEBHOOK_SECRET");
  const limits = (config.routes ?? []).flatMap((route) => route.limits ?? []);
  const readsTokens = limits.flatMap(({ by, plan }) => [by, plan]).some((source) => /^\s*jwt:/i.test(source ?? ""));
  if (readsTokens && !config.jwt?.jwks_url) needed.push("WEIR_JWT_SECRET");
  const cacheRedis = ["CACHE_REDIS_REST_URL", "CACHE_REDIS_REST_TOKEN"];
  if (cacheRedis.some((name) => present.includes(name))) needed.push(...cacheRedis);
  return needed.filter((name) => !present.includes(name));
}
