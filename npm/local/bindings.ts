import type { Front } from "./front/index.ts";

/** Weir refuses keys that start with "local-" unless the request came to a loopback host. */
export const LOCAL_SECRETS = {
  WEIR_API_KEY: "local-api-key-for-development",
  WEIR_ADMIN_KEY: "local-admin-key-for-development",
  WEIR_SECRET: "local-secret-for-development-only",
  WEIR_WEBHOOK_SECRET: `whsec_${btoa("local-webhook-secret-for-development")}`,
};

export function localBindings(redis: Front, cacheRedis?: Front): Record<string, string> {
  return {
    ...LOCAL_SECRETS,
    UPSTASH_REDIS_REST_URL: redis.url,
    UPSTASH_REDIS_REST_TOKEN: redis.token,
    ...(cacheRedis && { CACHE_REDIS_REST_URL: cacheRedis.url, CACHE_REDIS_REST_TOKEN: cacheRedis.token }),
  };
}
