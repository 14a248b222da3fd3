// Weir's local D1. It lives in wrangler's state folder, beside the data of the project's other bindings.
import { randomUUID } from "node:crypto";
import { globSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { Database } from "../../lib/project.ts";
import { scratch } from "../../lib/scratch.ts";
import { askWrangler } from "../../lib/wrangler.ts";

export function stateFolder(project: string): string {
  return resolve(project, ".wrangler/state");
}

/** Migrates the database that `wrangler dev` would use. */
export async function migrateLocal(file: string, database: Database, state: string, env?: string): Promise<void> {
  const where = ["--local", "--persist-to", state, "--config", file, ...(env ? ["--env", env] : [])];
  await askWrangler(["d1", "migrations", "apply", database.binding, ...where]);
}

/** Makes a migrated database for this run only, and gives its id. */
export async function temporaryDatabase(file: string, database: Database, state: string): Promise<string> {
  const temporary = {
    binding: database.binding,
    database_id: randomUUID(),
    migrations_dir: resolve(dirname(file), database.migrations_dir ?? "migrations"),
  };
  const folder = scratch({ "wrangler.json": JSON.stringify({ d1_databases: [temporary] }) });
  const stored = () => globSync("*/d1/*/*.sqlite", { cwd: state }).filter((path) => /[\da-f]{64}\./.test(path));
  const before = stored();
  await migrateLocal(join(folder, "wrangler.json"), temporary, state);

  // The file's name is a hash that wrangler does not tell. If two appeared, one is another process's, so both stay.
  const [made, other] = stored().filter((path) => !before.includes(path));
  if (made && !other) {
    process.once("exit", () => {
      for (const suffix of ["", "-shm", "-wal"]) rmSync(join(state, made + suffix), { force: true });
    });
  }
  return temporary.database_id;
}
