import { existsSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { unstable_readConfig as readWranglerConfig } from "wrangler";
import { type Config, checkConfig, parseConfig, readConfig } from "../lib/config.ts";
import { Failure } from "../lib/failure.ts";
import { scratch } from "../lib/scratch.ts";
import { isLoopback, keysIn, readSecrets, type Secrets } from "../lib/secrets.ts";
import { askWrangler, runWrangler } from "../lib/wrangler.ts";

const DEFAULT_SECRETS_FILE = ".deploy.vars";
const SHORTEST_KEY = 16;

function flaws(secrets: Secrets): string[] {
  const found: string[] = [];
  for (const name of ["WEIR_API_KEY", "WEIR_ADMIN_KEY", "WEIR_SECRET"].filter((name) => secrets[name])) {
    const keys = keysIn(secrets[name]);
    if (keys.some((key) => key.startsWith("local-"))) found.push(`${name} is a local development value`);
    else if (keys.some((key) => key.length < SHORTEST_KEY)) found.push(`${name} is under ${SHORTEST_KEY} characters`);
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

function missingSecrets(config: Config, present: string[]): string[] {
  const needed = ["UPSTASH_REDIS_REST_URL", "UPSTASH_REDIS_REST_TOKEN", "WEIR_SECRET"];
  if (Object.values(config.queues ?? {}).some((queue) => queue.push)) needed.push("WEIR_WEBHOOK_SECRET");
  const cacheRedis = ["CACHE_REDIS_REST_URL", "CACHE_REDIS_REST_TOKEN"];
  if (cacheRedis.some((name) => present.includes(name))) needed.push(...cacheRedis);
  return needed.filter((name) => !present.includes(name));
}

async function names(args: string[]): Promise<string[]> {
  return JSON.parse(await askWrangler(args)).map(({ name }: { name: string }) => name);
}

/** Before the first deploy there is no Worker to ask. */
function deployedSecrets(environment: string[]): Promise<string[]> {
  return names(["secret", "list", "--format", "json", ...environment]).catch((error: Error) => {
    if (/Worker .* not found/.test(error.message)) return [];
    throw error;
  });
}

export async function run(args: string[]): Promise<void> {
  const { values } = parseArgs({
    args,
    options: { "secrets-file": { type: "string" }, env: { type: "string" }, "dry-run": { type: "boolean" } },
  });
  const environment = values.env ? ["--env", values.env] : [];
  const text = await readConfig("weir.toml");
  const worker = readWranglerConfig({ env: values.env });
  const database = worker.d1_databases.find(({ binding }: { binding: string }) => binding === "DB");
  if (!database?.database_name) throw new Failure('wrangler.toml needs a D1 binding "DB" with a database_name');

  // The default file is not an environment's: staging must not be handed production's Redis.
  const fallback = values.env ? `${DEFAULT_SECRETS_FILE}.${values.env}` : DEFAULT_SECRETS_FILE;
  const file = values["secrets-file"] ?? (existsSync(fallback) ? fallback : undefined);
  const fresh = file ? readSecrets(file) : {};
  if (file && Object.keys(fresh).length === 0) throw new Failure(`${file} has no NAME=value line`);
  const secrets: Secrets = { ...(worker.vars as Secrets), ...fresh };
  const flawed = flaws(secrets);
  if (flawed.length > 0) throw new Failure(`these secrets cannot be deployed:\n  ${flawed.join("\n  ")}`);

  if (secrets.WEIR_CONFIG) await checkConfig("WEIR_CONFIG", secrets.WEIR_CONFIG);
  const config = parseConfig(secrets.WEIR_CONFIG ?? text);
  if (!config.origin && !worker.route && !worker.routes?.length) {
    console.warn("note: with no origin in weir.toml and no route in wrangler.toml, only the API will work");
  }

  const present = [...Object.keys(secrets), ...(values["dry-run"] ? [] : await deployedSecrets(environment))];
  const missing = missingSecrets(config, present).join(", ");
  if (values["dry-run"]) {
    if (missing) console.warn(`note: a real deploy needs ${missing}, in ${file ?? fallback} or already on the Worker`);
    return runWrangler(["deploy", "--dry-run", ...environment]);
  }
  if (missing) throw new Failure(`the Worker lacks ${missing}: put them in ${file ?? fallback}, as NAME=value lines`);
  if (!present.includes("WEIR_ADMIN_KEY"))
    console.warn("note: with no WEIR_ADMIN_KEY, doctor and the dashboard are closed");

  // The tables must be there before the code that reads them.
  if (
    !database.database_id &&
    !(await names(["d1", "list", "--json", ...environment])).includes(database.database_name)
  ) {
    console.log(`Creating the D1 database "${database.database_name}"`);
    await askWrangler(["d1", "create", database.database_name, "--no-update-config", ...environment]);
  }
  await runWrangler(["d1", "migrations", "apply", "DB", "--remote", ...environment]);
  // Upload what was checked: wrangler would read an empty line of the file as a secret to be blanked.
  const upload = file ? ["--secrets-file", join(scratch({ secrets: JSON.stringify(fresh) }), "secrets")] : [];
  await runWrangler(["deploy", ...upload, ...environment]);
}
