import { watchFile } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { parseArgs } from "node:util";
import { stringify } from "smol-toml";
import { type Config, checkConfig, parseConfig, readConfig } from "../../lib/config.ts";
import { Failure, wholeNumber } from "../../lib/failure.ts";
import { exitOnSignal } from "../../lib/lifetime.ts";
import { builtInOrigin, cronOf, findWranglerFile } from "../../lib/project.ts";
import { scratch } from "../../lib/scratch.ts";
import { developmentSecrets, hasOwnRedis, keysIn, type Secrets } from "../../lib/secrets.ts";
import { updateTypes } from "../../lib/types.ts";
import { QUIET, readWorker } from "../../lib/wrangler.ts";
import { localBindings } from "../../local/bindings.ts";
import { DEMO_POST, startDemo } from "../../local/demo.ts";
import type { Front } from "../../local/front/index.ts";
import { migrateLocal, stateFolder, temporaryDatabase } from "./database.ts";
import { claimPort } from "./port.ts";
import { startLocalRedis, startSwitch } from "./redis.ts";
import { suggestions } from "./suggestions.ts";
import { standInProject, startWorker } from "./worker.ts";

const CRON_MS = 60_000;
const DEMO_CRON_MS = 20_000;

/** Weir's secrets for this run, and the Redis that was started for it unless they name one. */
async function startBackEnd(own: Secrets, persist: boolean): Promise<{ secrets: Secrets; redis?: Front }> {
  const secrets = Object.fromEntries(Object.entries(own).filter(([name]) => /^WEIR_|_REDIS_REST_/.test(name)));
  if (hasOwnRedis(own)) return { secrets };
  const redis = await startLocalRedis(".", persist).catch((error: Error) => {
    throw new Failure(`${error.message}\nOr put UPSTASH_REDIS_REST_URL and UPSTASH_REDIS_REST_TOKEN in .dev.vars.`);
  });
  const address = { UPSTASH_REDIS_REST_URL: redis.url, UPSTASH_REDIS_REST_TOKEN: redis.token };
  return { secrets: { ...localBindings(redis), ...secrets, ...address }, redis };
}

/** The local cron would otherwise flush a deployment's buffered counts into the local D1. */
function apartFromDeployment(config: Config): Config {
  return { ...config, redis: { ...config.redis, prefix: `${config.redis?.prefix ?? "weir"}-dev` } };
}

async function startCron(url: URL, everyMs: number, path: string, init?: RequestInit): Promise<void> {
  const tick = async () => {
    const response = await fetch(new URL(path, url), init).catch(() => undefined);
    await response?.body?.cancel();
    if (!response?.ok) console.error(`The cron run failed; "weir doctor ${url.origin}" says why.`);
  };
  await tick();
  setInterval(tick, everyMs);
}

export async function run(args: string[]): Promise<void> {
  const { values } = parseArgs({
    args,
    options: {
      config: { type: "string", default: "weir.toml" },
      port: { type: "string", default: "8787" },
      origin: { type: "string" },
      env: { type: "string" },
      persist: { type: "boolean", default: false },
    },
  });
  const { env, persist } = values;
  exitOnSignal();
  await readConfig(values.config);
  const port = await claimPort(wholeNumber("port", values.port, 0, 65_535));
  // Wrangler runs a project's build step in the current folder.
  process.chdir(dirname(values.config));
  Object.assign(process.env, { ...QUIET, ...process.env });
  const configFile = basename(values.config);

  const project = findWranglerFile(".");
  const file = project ? resolve(project) : standInProject();
  const { worker: settings, database } = await readWorker(file, env);
  const builtIn = builtInOrigin(dirname(file), settings);
  if (builtIn && values.origin) throw new Failure(`--origin has no effect here: the origin is ${builtIn}`);

  const own = { ...(settings.vars as Secrets), ...developmentSecrets(".", env) };
  const { secrets, redis } = await startBackEnd(own, persist);
  const demo = await startDemo();
  const loadConfig = async () => {
    const written = await readConfig(configFile, !!builtIn);
    updateTypes(configFile, written);
    const config = parseConfig(own.WEIR_CONFIG ?? written);
    if (!builtIn) config.origin = values.origin ?? config.origin ?? demo.url;
    const text = stringify(redis && !own.CACHE_REDIS_REST_URL ? config : apartFromDeployment(config));
    await checkConfig(values.origin ? "--origin" : "WEIR_CONFIG", text, !!builtIn);
    return { config, text };
  };
  const { config, text } = await loadConfig();

  console.log("Migrating the local D1 and starting wrangler...");
  const state = project || persist ? stateFolder(".") : scratch();
  if (persist) await migrateLocal(file, database, state, env);
  const temporary = persist ? undefined : { ...database, id: await temporaryDatabase(file, database, state) };
  const options = { file, env, buildCommand: settings.build?.command, port, state, secrets, database: temporary };
  const { url, setConfig } = await startWorker(options, text);
  watchFile(configFile, { interval: 300 }, () =>
    loadConfig()
      .then(({ text }) => setConfig(text))
      .then(
        () => console.log(`Reloading ${configFile}`),
        (error: Error) => console.error(`${error.message}\nThe last valid config stays in force.`),
      ),
  );

  const [apiKey] = keysIn(secrets.WEIR_API_KEY);
  const [adminKey] = keysIn(secrets.WEIR_ADMIN_KEY);
  const isDemo = config.origin === demo.url;
  // This call also runs the jobs that are not due, so the demo's ranking does not wait for its `every`.
  const runEveryJob = { method: "POST", headers: { authorization: `Bearer ${adminKey}` } };
  if (isDemo) await startCron(url, DEMO_CRON_MS, "/_weir/v1/cron", runEveryJob);
  else await startCron(url, CRON_MS, `/cdn-cgi/local/scheduled?cron=${encodeURIComponent(cronOf(settings))}`);

  const ideas = suggestions(config, { url: url.origin, apiKey, adminKey, sample: isDemo ? DEMO_POST : undefined });
  console.log(`
Weir is running at ${url.origin}

  API key    ${apiKey}
  Admin key  ${adminKey}
  Origin     ${builtIn ?? config.origin}${isDemo ? ` (the demo site: open ${url.origin}/)` : ""}
  Redis      ${redis ? `redis-cli -s ${redis.socket}` : `${own.UPSTASH_REDIS_REST_URL}, with -dev after the key prefix`}

${[...ideas, ...(redis ? [await startSwitch(redis, true)] : [])].join("\n")}

Edits to ${configFile} apply at once. Ctrl-C stops everything, and ${
    persist ? "the data stays in .wrangler/state" : "discards Weir's local data (--persist keeps it)"
  }.`);
}
