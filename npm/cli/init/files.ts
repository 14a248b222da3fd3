// The files that every project gets, whether it is new or not.
import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { stringify } from "smol-toml";
import { checkConfig } from "../../lib/config.ts";
import { Failure } from "../../lib/failure.ts";
import { packaged } from "../../lib/paths.ts";
import { formatSecrets, LOCAL_REDIS, localSecretsFiles, readSecrets } from "../../lib/secrets.ts";
import { list, readText } from "../../lib/text.ts";

/** One file as it will be. All are worked out before any is written, so that an error changes nothing. */
export interface Change {
  file: string;
  text: string;
  /** What to tell the user, a line each. */
  notes: string[];
  isSecret?: boolean;
}

const VALUES_CACHE = `[caches.queries] # for env.WEIR.remember("queries", ...)
ttl = "5m"

[caches.pages]`;

export interface ConfigOptions {
  home: string;
  preset?: string;
  origin?: string;
  isApplication: boolean;
}

export async function configFile({ home, preset, origin, isApplication }: ConfigOptions): Promise<Change> {
  let text = readText(preset === undefined ? packaged("weir.toml") : presetFile(preset)).replace(/^#:schema .*\n/m, "");
  if (origin) text = text.replace(/^# origin = .*/m, () => stringify({ origin }).trim());
  if (isApplication) {
    // The application is the origin, so the paragraph about `origin` would mislead.
    text = text.replace(/(^#.*\n)*^# origin = .*\n\n/m, "").replace("[caches.pages]", VALUES_CACHE);
  }
  await checkConfig("--origin", text, isApplication);
  const note = preset ? `rules for ${preset}` : "example limits, a counter, a ranking, a cache and routes";
  // Editors complete and check the settings from the first line.
  return { file: "weir.toml", text: `#:schema ${home}/docs/weir.schema.json\n${text}`, notes: [note] };
}

function presetFile(preset: string): string {
  const names = readdirSync(packaged("npm/presets")).map((file) => file.replace(".toml", ""));
  const name = preset.toLowerCase().replace(/\W/g, "");
  if (!names.includes(name)) throw new Failure(`--for takes one of ${names.join(", ")}, not "${preset}"`);
  return packaged("npm/presets", `${name}.toml`);
}

export function secretsFile(): Change[] {
  // A new .dev.vars would hide a project's .env from wrangler.
  const files = localSecretsFiles(".");
  const present = Object.assign({}, ...files.map(readSecrets));
  const random = () => `local-${randomBytes(16).toString("hex")}`;
  const absent = Object.entries({
    WEIR_API_KEY: random(),
    WEIR_ADMIN_KEY: random(),
    WEIR_SECRET: random(),
    WEIR_WEBHOOK_SECRET: `whsec_${btoa(random())}`,
    ...(!present.UPSTASH_REDIS_REST_URL && LOCAL_REDIS),
  }).filter(([name]) => !present[name]);
  if (absent.length === 0) return [];
  const file = files.at(-1) ?? ".dev.vars";
  const lines = `# Weir's secrets for local runs. A deployment refuses them.\n${formatSecrets(Object.fromEntries(absent))}`;
  const notes = [`local values for ${list(absent.map(([name]) => name))}`];
  return [{ file, text: withLines(file, lines), notes, isSecret: true }];
}

export function ignoreFile(): Change[] {
  const lines = existsSync(".gitignore") ? readText(".gitignore").split("\n") : [];
  const present = lines.map((line) => line.trim().replace(/^\/|\/$/g, ""));
  const absent = ["node_modules", ".wrangler", ".*.vars*"].filter((pattern) => !present.includes(pattern));
  if (absent.length === 0) return [];
  return [{ file: ".gitignore", text: withLines(".gitignore", `${absent.join("\n")}\n`), notes: [list(absent)] }];
}

function withLines(file: string, lines: string): string {
  const text = existsSync(file) ? readFileSync(file, "utf8") : "";
  const added = /[^\n]$/.test(text) ? `\n${lines}` : lines;
  return text + (text.includes("\r\n") ? added.replaceAll("\n", "\r\n") : added);
}
