import { type ChildProcess, type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { parse, type TomlTable } from "smol-toml";
import { Failure } from "./failure.ts";
import { packaged } from "./paths.ts";

/** Weir's own wrangler.toml: the one source of the settings that every other Worker here starts from. */
export function wranglerSettings(): TomlTable {
  return parse(readFileSync(packaged("wrangler.toml"), "utf8"));
}

/** The files of a Worker that runs the weir.toml beside it, with the Weir in the folder `home`. */
export function workerFiles(home: string): { entry: string; settings: TomlTable } {
  const { build: _, d1_databases: databases, ...settings } = wranglerSettings();
  const [database] = databases as TomlTable[];
  return {
    entry: `import { weir } from ${JSON.stringify(`${home}/src/runtime/worker.js`)};
import config from "./weir.toml";

export default weir(config);
`,
    settings: { ...settings, main: "worker.js", d1_databases: [{ ...database, migrations_dir: `${home}/migrations` }] },
  };
}

export function spawnWrangler(args: string[], options: SpawnOptions): ChildProcess {
  const program = fileURLToPath(new URL("bin/wrangler.js", import.meta.resolve("wrangler/package.json")));
  const quiet = { CLOUDFLARE_CF_FETCH_ENABLED: "false", WRANGLER_SEND_METRICS: "false", WRANGLER_HIDE_BANNER: "true" };
  return spawn(process.execPath, [program, ...args], { env: { ...quiet, ...process.env }, ...options });
}

/** Runs wrangler on the user's terminal. */
export async function runWrangler(args: string[]): Promise<void> {
  const [code] = await once(spawnWrangler(args, { stdio: "inherit" }), "close");
  if (code !== 0) throw new Failure(`"wrangler ${args.join(" ")}" failed`);
}

/** Runs wrangler for what it prints. */
export async function askWrangler(args: string[], cwd?: string): Promise<string> {
  const child = spawnWrangler(args, { cwd, stdio: ["ignore", "pipe", "pipe"] });
  const printed = [child.stdout, child.stderr].map((stream) => (stream ? text(stream) : ""));
  const [[code], output = "", errors] = await Promise.all([once(child, "close"), ...printed]);
  if (code !== 0) throw new Failure(`"wrangler ${args.join(" ")}" failed:\n${errors || output}`);
  return output;
}
