// Writes the file that gives a project the type of env.WEIR, and the names in its weir.toml.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "smol-toml";

const SECTIONS = ["limits", "counters", "rankings", "snapshots", "caches", "queues", "topics"];

function declarations(configText: string): string {
  const config = parse(configText, { integersAsBigInt: "asNeeded" });
  const names = SECTIONS.map((section) => {
    const all = new Set([...Object.keys(config[section] ?? {}), ...(section === "topics" ? ["purges"] : [])]);
    return `  ${section}: ${[...all].map((name) => JSON.stringify(name)).join(" | ") || "never"};`;
  });
  return `// Generated from weir.toml. "weir check" brings it up to date.
interface WeirNames {
${names.join("\n")}
}

interface WeirBindings {
  WEIR: import("weir").Client;
}

// The names that "wrangler types" and Hono's template give to a Worker's bindings.
interface Env extends WeirBindings {}
interface CloudflareBindings extends WeirBindings {}
declare namespace Cloudflare {
  interface Env extends WeirBindings {}
}
`;
}

/** Gives the file's path. A file that is up to date is left alone, so that watchers do not restart. */
export function writeTypes(configText: string, folder: string): string {
  const [path, text] = [join(folder, "weir-env.d.ts"), declarations(configText)];
  if (!existsSync(path) || readFileSync(path, "utf8") !== text) writeFileSync(path, text);
  return path;
}
