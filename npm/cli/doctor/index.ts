import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import { findWeir } from "../../lib/admin.ts";
import { Failure } from "../../lib/failure.ts";
import { deploySecretsFile, developmentSecrets, readSecrets, type Secrets } from "../../lib/secrets.ts";
import { type Finding, printFindings } from "./findings.ts";

interface Status {
  ok: boolean;
  findings: Finding[];
}

async function fetchStatus(url: URL, key: string): Promise<Status> {
  const response = await fetch(url, {
    headers: { authorization: `Bearer ${key}` },
    redirect: "manual",
    signal: AbortSignal.timeout(30_000),
  }).catch((error) => {
    throw new Failure(`${url.origin} did not answer: ${error.cause?.message || error.message}`);
  });
  const body = await response.json().catch(() => undefined);
  if (Array.isArray(body?.findings)) return body;
  throw new Failure(`${url} answered ${response.status}: ${body?.detail ?? "this does not look like Weir"}`);
}

async function diagnose(address: string, file: string | undefined): Promise<boolean> {
  const { origin, key } = findWeir(address, file);
  const { ok, findings } = await fetchStatus(new URL("/_weir/v1/status", origin), key);
  printFindings(findings);
  return ok;
}

/** A URL and its token always come from one place, so that a token never goes to another database. */
function redisSecrets(file: string | undefined, env: string | undefined): Secrets {
  const deployFile = deploySecretsFile(env);
  const sources = file
    ? [readSecrets(file)]
    : [process.env, existsSync(deployFile) ? readSecrets(deployFile) : {}, developmentSecrets(".", env)];
  const secrets = sources.find((source) => source.UPSTASH_REDIS_REST_URL);
  if (secrets) return secrets;
  throw new Failure(`put UPSTASH_REDIS_REST_URL and UPSTASH_REDIS_REST_TOKEN in ${file ?? deployFile}`);
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: { "secrets-file": { type: "string" }, redis: { type: "boolean" }, env: { type: "string" } },
  });
  const file = values["secrets-file"];
  const [address] = positionals;
  if (positionals.length !== (values.redis ? 0 : 1)) {
    throw new Failure('name one URL, as in "weir doctor https://example.com", or run "weir doctor --redis"');
  }
  const ok = address
    ? await diagnose(address, file)
    : await (await import("./redis.ts")).proveRedis(redisSecrets(file, values.env));
  if (!ok) process.exitCode = 1;
}
