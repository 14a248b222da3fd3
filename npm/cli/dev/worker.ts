// The project's Worker, run by wrangler in this process so that its bindings can change while it runs.
import { join, sep } from "node:path";
import { getDefaultDevRegistryPath } from "miniflare";
import { stringify } from "smol-toml";
import { Failure } from "../../lib/failure.ts";
import { packaged } from "../../lib/paths.ts";
import { scratch } from "../../lib/scratch.ts";
import type { Secrets } from "../../lib/secrets.ts";
import { configToRun, workerFiles } from "../../lib/wrangler.ts";

/** A build step that only runs `weir check`, which `dev` does by itself. */
const WEIR_CHECK = /^[^&|;]*(weir(\.js)?|cli\/main\.ts)"? check$/;

export interface WorkerOptions {
  /** The wrangler config. */
  file: string;
  env?: string;
  buildCommand?: string;
  port: number;
  state: string;
  /** Over the project's own. */
  secrets: Secrets;
  /** Replaces Weir's D1 binding. */
  database?: { binding: string; id: string };
}

export interface RunningWorker {
  url: URL;
  setConfig(text: string): Promise<void>;
}

/** A wrangler config for a weir.toml that has none beside it. */
export function standInProject(): string {
  const home = packaged().replaceAll(sep, "/");
  const { entry, settings } = workerFiles(home, `${home}/src/runtime/worker.js`);
  return join(scratch({ "worker.js": entry, "weir.toml": "", "wrangler.toml": stringify(settings) }), "wrangler.toml");
}

export async function startWorker(options: WorkerOptions, config: string): Promise<RunningWorker> {
  const { unstable_startWorker: start } = await import("wrangler");
  const { file, env, buildCommand = "", port, state, secrets, database } = options;
  const bindings = (text: string) => ({
    ...Object.fromEntries(
      Object.entries({ ...secrets, WEIR_CONFIG: text }).map(([name, value]) => [
        name,
        { type: "secret_text" as const, value },
      ]),
    ),
    ...(database && { [database.binding]: { type: "d1" as const, database_id: database.id } }),
  });
  const worker = await start({
    config: configToRun(file),
    env,
    bindings: bindings(config),
    // Wrangler holds every request while a build step is failing, so a bad edit to weir.toml would stop the site.
    build: WEIR_CHECK.test(buildCommand) ? { custom: { command: "" } } : undefined,
    dev: {
      server: { hostname: "127.0.0.1", port, secure: false },
      inspector: { port: 0 },
      persist: state,
      // Other local Workers find this one by its name there, and it finds them.
      registry: process.env.WRANGLER_REGISTRY_PATH ?? getDefaultDevRegistryPath(),
      // Requests would otherwise seem to come to the route's host, where Weir refuses the local keys.
      inferOriginFromRoutes: false,
    },
  }).catch((error: Error) => {
    throw new Failure(`wrangler cannot run ${file}: ${causeOf(error)}`);
  });

  const failed = new Promise<never>((_, reject) => {
    for (const event of ["error", "buildFailed"]) {
      worker.raw.on(event, (error) => reject(new Failure(`the Worker did not start: ${causeOf(error)}`)));
    }
  });
  const url = await Promise.race([worker.url.then(expectWeir), failed]);
  return { url, setConfig: async (text) => void (await worker.patchConfig({ bindings: bindings(text) })) };
}

function causeOf(error: Error): string {
  return error.cause ? causeOf(error.cause as Error) : error.message;
}

async function expectWeir(url: URL): Promise<URL> {
  const response = await fetch(new URL("/_weir/v1/health", url), { signal: AbortSignal.timeout(120_000) });
  const body = await response.json().catch(() => undefined);
  if (body?.ok === true) return url;
  if (body?.detail) throw new Failure(`Weir did not start: ${body.detail}`);
  throw new Failure(
    `the Worker answers /_weir/v1/health with ${response.status}, not as Weir does.\n` +
      "Its entry must end with: export default weir(config, app)",
  );
}
