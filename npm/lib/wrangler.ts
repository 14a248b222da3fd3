// The wrangler that comes with the package, and the Worker that Weir's own wrangler.toml describes.
import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { parse, type TomlTable } from "smol-toml";
import { Failure } from "./failure.ts";
import { packaged } from "./paths.ts";
import { type Database, findDatabase, type WorkerSettings } from "./project.ts";

/** Keeps wrangler from calling home for anything that it was not asked to do. */
export const QUIET = {
  CLOUDFLARE_CF_FETCH_ENABLED: "false",
  WRANGLER_SEND_METRICS: "false",
  WRANGLER_HIDE_BANNER: "true",
};

/** Weir's own wrangler.toml: the one source of the settings that every other Worker here starts from. */
export function wranglerSettings(): TomlTable {
  return parse(readFileSync(packaged("wrangler.toml"), "utf8"));
}

/** The files of a Worker that runs the weir.toml beside it. It imports Weir as `module`, from the folder `home`. */
export function workerFiles(home: string, module: string): { entry: string; settings: TomlTable } {
  const { build: _, d1_databases: databases, ...settings } = wranglerSettings();
  const [database] = databases as TomlTable[];
  return {
    entry: `import { weir } from ${JSON.stringify(module)};
import config from "./weir.toml";

// For other Workers that call Weir over a service binding.
export { WeirEntrypoint } from ${JSON.stringify(module)};

export default weir(config);
`,
    settings: { ...settings, main: "worker.js", d1_databases: [{ ...database, migrations_dir: `${home}/migrations` }] },
  };
}

/** One environment's settings, as wrangler resolves them, and Weir's database among them. */
export async function readWorker(file: string, env?: string): Promise<{ worker: WorkerSettings; database: Database }> {
  const { unstable_readConfig: read } = await import("wrangler");
  let worker: WorkerSettings;
  try {
    worker = read({ config: file, env }, { hideWarnings: true, preserveOriginalMain: true });
  } catch (error) {
    throw new Failure((error as Error).message);
  }
  const database = findDatabase(dirname(file), worker);
  if (database) return { worker, database };
  throw new Failure(`${file} has no D1 binding with Weir's migrations${env ? ` for "${env}"` : ""}: run "weir init"`);
}

/** The config to run or upload: `file`, or none if a framework's build has left its own for wrangler to find. */
export function configToRun(file: string): string | undefined {
  return existsSync(join(dirname(file), ".wrangler/deploy/config.json")) ? undefined : file;
}

function spawnWrangler(args: string[], options: SpawnOptions): ChildProcess {
  const program = fileURLToPath(new URL("bin/wrangler.js", import.meta.resolve("wrangler/package.json")));
  return spawn(process.execPath, [program, ...args], { env: { ...QUIET, ...process.env }, ...options });
}

/** Wrangler failed, and has told the user why. */
export class WranglerFailure extends Failure {
  printed = "";
}

/** Runs wrangler on the user's terminal. */
export async function runWrangler(args: string[]): Promise<void> {
  const child = spawnWrangler(args, { stdio: ["inherit", "inherit", "pipe"] });
  const failure = new WranglerFailure(`"wrangler ${args.join(" ")}" failed`);
  child.stderr?.on("data", (chunk) => {
    failure.printed += chunk;
    process.stderr.write(chunk);
  });
  const [code] = await once(child, "close");
  if (code !== 0) throw failure;
}

/** Runs wrangler for what it prints. */
export async function askWrangler(args: string[]): Promise<string> {
  const child = spawnWrangler(args, { stdio: ["ignore", "pipe", "pipe"] });
  const printed = [child.stdout, child.stderr].map((stream) => (stream ? text(stream) : ""));
  const [[code], output = "", errors] = await Promise.all([once(child, "close"), ...printed]);
  if (code !== 0) throw new Failure(`"wrangler ${args.join(" ")}" failed:\n${errors || output}`);
  return output;
}
