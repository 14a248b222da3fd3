import { randomBytes } from "node:crypto";
import { appendFileSync, existsSync, realpathSync, writeFileSync } from "node:fs";
import { relative, sep } from "node:path";
import { parseArgs } from "node:util";
import { stringify } from "smol-toml";
import { checkConfig, readText } from "../lib/config.ts";
import { Failure } from "../lib/failure.ts";
import { packaged } from "../lib/paths.ts";
import { formatSecrets } from "../lib/secrets.ts";
import { workerFiles } from "../lib/wrangler.ts";

const INSTALLED = "./node_modules/weir";

const PLACEMENT = `
# To stand in front of a site in your zone:
# [[routes]]
# pattern = "example.com/*"
# zone_name = "example.com"

# To run beside Redis, name its region:
# [placement]
# region = "aws:us-east-1"
`;

function pathFrom(folder: string, path: string): string {
  return relative(folder, path).replaceAll(sep, "/");
}

function localSecrets(): string {
  const random = () => `local-${randomBytes(16).toString("hex")}`;
  const secrets = {
    WEIR_API_KEY: random(),
    WEIR_ADMIN_KEY: random(),
    WEIR_SECRET: random(),
    WEIR_WEBHOOK_SECRET: `whsec_${btoa(random())}`,
  };
  return `# For local runs only: a deployment refuses these keys.
${formatSecrets(secrets)}
# Fill these in to develop on an Upstash database, in place of a local redis-server.
UPSTASH_REDIS_REST_URL=
UPSTASH_REDIS_REST_TOKEN=
`;
}

function ignore(patterns: string[]): void {
  const present = existsSync(".gitignore") ? readText(".gitignore") : "";
  const absent = patterns.filter((pattern) => !present.split(/\r?\n/).includes(pattern));
  if (absent.length > 0) appendFileSync(".gitignore", `${/[^\n]$/.test(present) ? "\n" : ""}${absent.join("\n")}\n`);
}

export async function run(args: string[]): Promise<void> {
  const { values } = parseArgs({
    args,
    options: { name: { type: "string", default: "weir" }, origin: { type: "string" } },
  });
  if (!/^[a-z0-9][a-z0-9-]{0,62}$/.test(values.name)) {
    throw new Failure(`--name takes lower-case letters, digits and dashes, not "${values.name}"`);
  }
  const example = readText(packaged("weir.toml"));
  const config = values.origin ? `${stringify({ origin: values.origin }).trim()}\n\n${example}` : example;
  await checkConfig("--origin", config);

  const installed = existsSync(INSTALLED) && realpathSync(INSTALLED) === packaged();
  const home = installed ? INSTALLED : `./${pathFrom(".", packaged())}`;
  // By path, because npx would fetch whatever the registry calls "weir" if this package were missing.
  const command = `node "${home}/${pathFrom(packaged(), realpathSync(process.argv[1] ?? ""))}" check`;
  const { entry, settings } = workerFiles(home);
  const databases = (settings.d1_databases as object[]).map((database) => ({
    ...database,
    database_name: values.name,
  }));
  const files = {
    // Editors complete and check the settings from this line.
    "weir.toml": `#:schema ${home}/docs/weir.schema.json\n${config.replace(/^#:schema .*\n/m, "")}`,
    "wrangler.toml": stringify({
      ...settings,
      name: values.name,
      d1_databases: databases,
      build: { command, watch_dir: "weir.toml" },
    }).concat(PLACEMENT),
    "worker.js": entry,
    ".dev.vars": localSecrets(),
  };

  const taken = [...Object.keys(files), "wrangler.json", "wrangler.jsonc"].filter((file) => existsSync(file));
  if (taken.length > 0) throw new Failure(`this folder already has ${taken.join(", ")}; nothing was written`);
  for (const [file, text] of Object.entries(files)) {
    writeFileSync(file, text, { mode: file === ".dev.vars" ? 0o600 : 0o644 });
  }
  ignore(["node_modules", ".wrangler", ".*.vars*"]);

  console.log(`Wrote ${Object.keys(files).join(", ")} and .gitignore.`);
  if (!installed) console.log(`They use the Weir in ${packaged()}, so they work on this machine only.`);
  console.log(`Next: "${installed ? "npx " : ""}weir dev" to try it, then edit weir.toml.`);
}
