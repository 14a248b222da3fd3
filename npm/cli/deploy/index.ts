import { existsSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { type Config, checkConfig, parseConfig, readConfig } from "../../lib/config.ts";
import { Failure } from "../../lib/failure.ts";
import { builtInOrigin, findWranglerFile, type WorkerSettings } from "../../lib/project.ts";
import { scratch } from "../../lib/scratch.ts";
import { deploySecretsFile, readSecrets, type Secrets } from "../../lib/secrets.ts";
import { askWrangler, configToRun, readWorker, runWrangler, WranglerFailure } from "../../lib/wrangler.ts";
import { proveRedis } from "../doctor/redis.ts";
import { ensureDatabase } from "./database.ts";
import { review } from "./review.ts";
import { flawedSecrets, missingSecrets } from "./secrets.ts";

const NO_SUBDOMAIN = `your Cloudflare account has no workers.dev subdomain yet (error 10063).
The Worker may be live without its cron trigger. Open Workers & Pages in Cloudflare's dashboard once, which creates
the subdomain, and then deploy again.`;

/** Before the first deploy there is no Worker to ask. */
async function deployedSecrets(project: string[]): Promise<string[]> {
  const listed = await askWrangler(["secret", "list", "--format", "json", ...project]).catch((error: Error) => {
    if (/Worker .* not found/.test(error.message)) return "[]";
    throw error;
  });
  return JSON.parse(listed).map(({ name }: { name: string }) => name);
}

function stopOrWarn(config: Config, worker: WorkerSettings, hasOrigin: boolean): void {
  const stops: string[] = [];
  for (const { level, problem, remedy } of review(config, worker, hasOrigin)) {
    const text = `${problem}.\n  Remedy: ${remedy}.`;
    if (level === "stop") stops.push(text);
    else console.warn(`warning: ${text}`);
  }
  if (stops.length > 0) throw new Failure(stops.join("\nerror: "));
}

async function proveBeforeFirstDeploy(secrets: Secrets): Promise<void> {
  if (!secrets.UPSTASH_REDIS_REST_URL || !secrets.UPSTASH_REDIS_REST_TOKEN) {
    return console.warn('warning: the Redis secrets are only on the Worker, so "weir doctor --redis" was not run');
  }
  if (await proveRedis(secrets)) return;
  throw new Failure("Weir does not work on this Redis, so nothing was deployed. --skip-doctor deploys anyway.");
}

function explainFailure(error: Error): never {
  const printed = error instanceof WranglerFailure ? error.printed : error.message;
  throw /\b10063\b|register a workers\.dev subdomain/.test(printed) ? new Failure(NO_SUBDOMAIN) : error;
}

export async function run(args: string[]): Promise<void> {
  const { values } = parseArgs({
    args,
    options: {
      "secrets-file": { type: "string" },
      env: { type: "string" },
      "dry-run": { type: "boolean" },
      "skip-doctor": { type: "boolean" },
    },
  });
  const file = findWranglerFile(".");
  if (!file) throw new Failure('this folder has no wrangler config: run "weir init"');
  const environment = values.env ? ["--env", values.env] : [];
  const project = ["--config", file, ...environment];
  const deploy = ["deploy", ...(configToRun(file) ? project : environment)];
  const { worker, database } = await readWorker(file, values.env);
  const hasOrigin = !!builtInOrigin(".", worker);
  const text = await readConfig("weir.toml", hasOrigin);

  const secretsFile = values["secrets-file"] ?? deploySecretsFile(values.env);
  const hasFile = !!values["secrets-file"] || existsSync(secretsFile);
  const fresh = hasFile ? readSecrets(secretsFile) : {};
  if (hasFile && Object.keys(fresh).length === 0) throw new Failure(`${secretsFile} has no NAME=value line`);
  const secrets: Secrets = { ...(worker.vars as Secrets), ...fresh };
  const flawed = flawedSecrets(secrets);
  if (flawed.length > 0) throw new Failure(`these secrets cannot be deployed:\n  ${flawed.join("\n  ")}`);

  if (secrets.WEIR_CONFIG) await checkConfig("WEIR_CONFIG", secrets.WEIR_CONFIG, hasOrigin);
  const config = parseConfig(secrets.WEIR_CONFIG ?? text);
  stopOrWarn(config, worker, hasOrigin);

  const deployed = values["dry-run"] ? [] : await deployedSecrets(project).catch(explainFailure);
  const present = [...Object.keys(secrets), ...deployed];
  const missing = missingSecrets(config, present).join(", ");
  if (values["dry-run"]) {
    if (missing) console.warn(`note: a real deploy needs ${missing}, in ${secretsFile} or already on the Worker`);
    return runWrangler([...deploy, "--dry-run"]);
  }
  if (missing) throw new Failure(`the Worker lacks ${missing}: put them in ${secretsFile}, as NAME=value lines`);
  if (!present.includes("WEIR_ADMIN_KEY")) {
    console.warn("note: with no WEIR_ADMIN_KEY, doctor and the dashboard are closed");
  }
  if (config.origin && !hasOrigin && !present.includes("WEIR_ORIGIN_SECRET")) {
    console.warn(`note: visitors can go around Weir to ${config.origin}; WEIR_ORIGIN_SECRET lets it refuse them`);
  }
  // A Worker that is older than its use of Weir has no WEIR_SECRET either.
  if (!deployed.includes("WEIR_SECRET") && !values["skip-doctor"]) await proveBeforeFirstDeploy(secrets);

  // The tables must be there before the code that reads them. Without --force, wrangler would ask, and
  // report success after a "no".
  await ensureDatabase(database, worker, project);
  await runWrangler(["d1", "migrations", "apply", database.binding, "--remote", "--force", ...project]);
  // Upload what was checked: wrangler would read an empty line of the file as a secret to be blanked.
  const upload = hasFile ? ["--secrets-file", join(scratch({ secrets: JSON.stringify(fresh) }), "secrets")] : [];
  await runWrangler([...deploy, ...upload]).catch(explainFailure);
}
