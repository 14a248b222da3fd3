declare module "cloudflare:workers" {
  export const env: {
    UPSTASH_REDIS_REST_URL: string;
    UPSTASH_REDIS_REST_TOKEN: string;
    WEIR_API_KEY: string;
    WEIR_SECRET: string;
    ORIGIN_URL: string;
    LOOPBACK: { fetch: typeof fetch };
  };
}
