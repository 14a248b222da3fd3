import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { posix } from "node:path";
import { parseArgs } from "node:util";
import { stringify } from "smol-toml";
import { readConfig } from "../../lib/config.ts";
import { Failure } from "../../lib/failure.ts";
import { packaged } from "../../lib/paths.ts";
import { findWranglerFile, isOwnEntry, parseWranglerFile } from "../../lib/project.ts";
import { list, readText } from "../../lib/text.ts";
import { updateTypes } from "../../lib/types.ts";
import { workerFiles } from "../../lib/wrangler.ts";
import { additionsTo } from "./additions.ts";
import { applyEdit } from "./edit.ts";
import { type Change, configFile, ignoreFile, secretsFile } from "./files.ts";
import { findPackage, type Package } from "./package.ts";

interface Options {
  name?: string;
  origin?: string;
  for?: string;
}

interface Plan {
  changes: Change[];
  next: string;
}

const OPTIONAL_SETTINGS = `
# To stand in front of a site in your zone:
# [[routes]]
# pattern = "example.com/*"
# zone_name = "example.com"

# To run beside Redis, name its region:
# [placement]
# region = "aws:us-east-1"
`;

async function newProject(options: Options, { home, module, command }: Package, weir: string): Promise<Plan> {
  const { name = "weir", origin, for: preset } = options;
  if (!/^[a-z0-9][a-z0-9-]{0,62}$/.test(name)) {
    throw new Failure(`--name takes lower-case letters, digits and dashes, not "${name}"`);
  }
  const taken = ["weir.toml", "worker.js"].filter((file) => existsSync(file));
  if (taken.length > 0) throw new Failure(`this folder already has ${list(taken)}; nothing was written`);

  const { entry, settings } = workerFiles(home, module);
  const wrangler = stringify({
    ...settings,
    name,
    d1_databases: (settings.d1_databases as object[]).map((database) => ({ ...database, database_name: name })),
    build: { command: `${command} check`, watch_dir: ["weir.toml", "worker.js"] },
  });
  const changes = [
    await configFile({ home, preset, origin, isApplication: false }),
    { file: "wrangler.toml", text: wrangler + OPTIONAL_SETTINGS, notes: [`the Worker "${name}", its D1 and its cron`] },
    { file: "worker.js", text: entry, notes: ["the Worker's entry"] },
  ];
  const site = preset && !origin ? " --origin http://localhost:PORT" : "";
  return { changes, next: `Next: "${weir} dev${site}" to try it, then edit weir.toml.` };
}

async function existingProject(file: string, options: Options, { home, module }: Package, weir: string): Promise<Plan> {
  const settings = parseWranglerFile(file);
  const additions = additionsTo(file, settings, home);
  const hasConfig = existsSync("weir.toml");
  if (hasConfig && (additions.length === 0 || options.for)) {
    throw new Failure(`this folder already has weir.toml and ${file}; nothing was written`);
  }
  if (options.name || options.origin) {
    throw new Failure(`--name and --origin are for a new Worker, but this folder has ${file}: use an empty folder`);
  }

  if (hasConfig) await readConfig("weir.toml", true);
  const changes = hasConfig ? [] : [await configFile({ home, preset: options.for, isApplication: true })];
  if (additions.length > 0) {
    const text = additions.reduce((edited, addition) => applyEdit(file, edited, addition), readText(file));
    changes.push({ file, text, notes: additions.map(({ description }) => description) });
  }
  return { changes, next: howToWrap(settings.main ?? "", module, weir) };
}

function howToWrap(main: string, module: string, weir: string): string {
  const usesVite = readdirSync(".").some((file) => /^(vite|astro)\.config\./.test(file));
  const isOwn = isOwnEntry(".", main);
  const fromEntry = (path: string) => posix.relative(isOwn ? posix.dirname(main) : ".", path).replace(/^(?!\.)/, "./");
  const lines = [
    ...(isOwn ? [] : [`import app from "${existsSync(main) ? fromEntry(main) : main}";`]),
    `import { weir } from "${module.startsWith(".") ? fromEntry(module) : module}";`,
    `import config from "${fromEntry("weir.toml")}${usesVite ? "?raw" : ""}";`,
    "export default weir(config, app);",
  ];
  return `Next, ${isOwn ? `wrap the default export of ${main}` : 'put this in worker.js, and make that file the "main"'}:

  ${lines.join("\n  ")}

Then run "${weir} ${usesVite ? "redis -- npm run dev" : "dev"}", and deploy with "${weir} deploy".`;
}

export async function run(args: string[]): Promise<void> {
  const { values } = parseArgs({
    args,
    options: { name: { type: "string" }, origin: { type: "string" }, for: { type: "string" } },
  });
  const found = findPackage();
  const weir = found.isInstalled ? "npx weir" : "weir";
  const existing = findWranglerFile(".");
  const plan = await (existing ? existingProject(existing, values, found, weir) : newProject(values, found, weir));

  for (const { file, text, notes, isSecret } of [...plan.changes, ...secretsFile(), ...ignoreFile()]) {
    const verb = existsSync(file) ? "Added to" : "Wrote";
    writeFileSync(file, text, { mode: isSecret ? 0o600 : 0o644 });
    console.log(`${verb} ${file}:${notes.length > 1 ? "\n  " : " "}${notes.join("\n  ")}`);
  }
  const types = updateTypes("weir.toml", readText("weir.toml"));
  if (types) console.log(`Wrote ${types}: the type of env.WEIR, with the names in weir.toml`);
  if (!found.isInstalled) console.log(`These use the Weir in ${packaged()}, so they work on this machine only.`);
  console.log(`\n${plan.next}`);
}
