import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { watchFile, writeFileSync } from "node:fs";
import { basename, dirname, join, sep } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { stringify } from "smol-toml";
import { type Config, checkConfig, parseConfig, readConfig } from "../lib/config.ts";
import { Failure, wholeNumber } from "../lib/failure.ts";
import { packaged } from "../lib/paths.ts";
import { scratch } from "../lib/scratch.ts";
import { developmentSecrets, formatSecrets, keysIn, type Secrets } from "../lib/secrets.ts";
import { askWrangler, spawnWrangler, workerFiles } from "../lib/wrangler.ts";
import { localBindings } from "../local/bindings.ts";
import { startDemo } from "../local/demo.ts";
import { Front } from "../local/front/index.ts";
import { listen } from "../local/http.ts";

const CRON_MS = 60_000;
const START_TIMEOUT_MS = 120_000;

/** Port 0 finds a free one. */
async function claimPort(port: number): Promise<URL> {
  const probe = await listen(() => {}, port).catch((error) => {
    throw new Failure(`cannot listen on port ${port} (${error.code}): choose another with --port`);
  });
  await probe.stop();
  return new URL(probe.url);
}

async function startLocalRedis(): Promise<Front> {
  return Front.start().catch((error: Error) => {
    throw new Failure(`${error.message}\nOr put UPSTASH_REDIS_REST_URL and UPSTASH_REDIS_REST_TOKEN in .dev.vars.`);
  });
}

/** The local cron would otherwise flush a deployment's buffered counts into the throwaway D1. */
function apartFromDeployment(config: Config): Config {
  return { ...config, redis: { ...config.redis, prefix: `${config.redis?.prefix ?? "weir"}-dev` } };
}

function workerFolder(secrets: Secrets): string {
  const { entry, settings } = workerFiles(packaged().replaceAll(sep, "/"));
  return scratch({
    "worker.js": entry,
    // With a trigger, wrangler warns that nothing fires it.
    "wrangler.toml": stringify({ ...settings, triggers: { crons: [] } }),
    ".dev.vars": formatSecrets(secrets),
  });
}

/** Redis and the folder go with the process; wrangler must be given time to stop its own children. */
function stopOnSignal(wrangler: () => ChildProcess | undefined): void {
  process.once("exit", () => wrangler()?.kill());
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.on(signal, async () => {
      const child = wrangler();
      child?.removeAllListeners("exit");
      if (child?.kill()) await Promise.race([once(child, "exit"), sleep(5000)]);
      process.exit(0);
    });
  }
}

async function untilServing(url: URL): Promise<void> {
  const signal = AbortSignal.timeout(START_TIMEOUT_MS);
  while (!(await fetch(new URL("/_weir/v1/health", url), { signal }).catch(() => undefined))) {
    if (signal.aborted) throw new Failure("wrangler did not start");
    await sleep(200);
  }
}

async function tickCron(url: URL): Promise<void> {
  const response = await fetch(new URL("/cdn-cgi/local/scheduled", url)).catch(() => undefined);
  if (!response?.ok) console.error(`The cron run failed; "weir doctor ${url.origin}" says why.`);
}

function thingsToTry(url: string, adminKey: string | undefined, demo: boolean): string {
  const admin = `-H "Authorization: Bearer ${adminKey}"`;
  if (!demo) {
    return `1. Request a page and read Weir's headers:  curl -i ${url}/
  2. Open the dashboard, with the admin key:  ${url}/_weir/
  3. Run cron now:  curl -X POST ${admin} ${url}/_weir/v1/cron`;
  }
  return `1. Open ${url}/ and read a post: it is cached, and your view is counted.
  2. Meet a limit:  for i in 1 2 3 4 5 6; do curl -so /dev/null -w "%{http_code} " -X POST ${url}/login; done
  3. Run cron now, and read the ranking:
       curl -X POST ${admin} ${url}/_weir/v1/cron
       curl ${url}/popular.json`;
}

export async function run(args: string[]): Promise<void> {
  const { values } = parseArgs({
    args,
    options: {
      config: { type: "string", default: "weir.toml" },
      port: { type: "string", default: "8787" },
      origin: { type: "string" },
    },
  });
  let wrangler: ChildProcess | undefined;
  stopOnSignal(() => wrangler);
  await readConfig(values.config);
  const url = await claimPort(wholeNumber("port", values.port, 0, 65_535));

  const own = developmentSecrets(dirname(values.config));
  const redis = own.UPSTASH_REDIS_REST_URL ? undefined : await startLocalRedis();
  const secrets = { ...(redis && localBindings(redis)), ...own };
  const demo = await startDemo();

  const folder = workerFolder(secrets);
  const loadConfig = async () => {
    const config = parseConfig(await readConfig(values.config));
    config.origin = values.origin ?? config.origin ?? demo.url;
    const text = stringify(redis && !own.CACHE_REDIS_REST_URL ? config : apartFromDeployment(config));
    await checkConfig("--origin", text);
    writeFileSync(join(folder, "weir.toml"), text);
    return config.origin;
  };
  const origin = await loadConfig();
  watchFile(values.config, { interval: 300 }, () =>
    loadConfig().then(
      () => console.log(`Reloading ${values.config}`),
      (error: Error) => console.error(`${error.message}\nThe last valid config stays in force.`),
    ),
  );

  console.log("Migrating the local D1 and starting wrangler...");
  await askWrangler(["d1", "migrations", "apply", "DB", "--local"], folder);
  const address = ["--ip", url.hostname, "--port", url.port, "--inspector-port", "0"];
  wrangler = spawnWrangler(["dev", ...address, "--log-level", "log"], {
    cwd: folder,
    stdio: ["ignore", "inherit", "inherit"],
  });
  wrangler.once("exit", (code) => process.exit(code ?? 1));
  await untilServing(url);
  await tickCron(url);
  setInterval(() => tickCron(url), CRON_MS);

  const [apiKey] = keysIn(secrets.WEIR_API_KEY);
  const [adminKey] = keysIn(secrets.WEIR_ADMIN_KEY);
  console.log(`
Weir is running at ${url.origin}

  API key    ${apiKey}
  Admin key  ${adminKey}
  Dashboard  ${url.origin}/_weir/
  Origin     ${origin}${origin === demo.url ? " (the demo site)" : ""}
  Redis      ${redis ? `redis-cli -s ${redis.socket}` : `${own.UPSTASH_REDIS_REST_URL}, with -dev after the key prefix`}

Try:
  ${thingsToTry(url.origin, adminKey, origin === demo.url)}

Edits to ${basename(values.config)} apply at once. Ctrl-C stops everything and discards the local data.`);
}
