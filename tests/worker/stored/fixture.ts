// Copies Redis and D1 to the files beside this one, and back.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { startWeir, type Weir, type WeirOptions } from "../support/weir.ts";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** When the data was stored. It is far ahead, so that Redis's own clock never passes it. */
export const STORED_AT = Date.parse("2090-06-15T12:00:00Z");

const RELEASED_MIGRATIONS = 3;

/** Bytes that are not text, such as a HyperLogLog, are `{hex}`. */
type Command = (string | { hex: string })[];
type Row = [table: string, columns: Record<string, unknown>];

const path = (file: string) => join(import.meta.dirname, file);

export function readLines<T>(file: string): T[] {
  const lines = readFileSync(path(file), "utf8").trimEnd().split("\n");
  return lines.map((line) => JSON.parse(line));
}

export function writeLines(file: string, items: unknown[]): void {
  writeFileSync(path(file), items.map((item) => `${JSON.stringify(item)}\n`).join(""));
}

export async function setClock(weir: Weir, time: number): Promise<void> {
  await weir.fetch("/", { headers: { "test-now": String(time) } });
}

/** Weir with the fixture's config and secret, on an empty D1 with the released tables. */
export async function startEmpty(options: WeirOptions, test?: TestContext): Promise<Weir> {
  const weir = await startWeir(
    {
      config: readFileSync(path("weir.toml"), "utf8"),
      bindings: { WEIR_SECRET: "the-secret-of-the-stored-data-fixture" },
      host: "localhost",
      wrapper: "./tests/worker/stored/clock.js",
      migrate: false,
      ...options,
    },
    test,
  );
  await weir.workerd.migrate(RELEASED_MIGRATIONS);
  return weir;
}

/** The commands that would store all of Redis again. */
export async function dumpRedis({ redis }: Weir): Promise<Command[]> {
  const commands: Command[] = [];
  const list = async (...command: string[]) => (await redis.call(...command)) as string[];
  for (const key of (await list("KEYS", "*")).sort()) {
    const type = await redis.call("TYPE", key);
    if (type === "string") {
      const text = String(await redis.call("GET", key));
      const toHex = "return (redis.call('GET', KEYS[1]):gsub('.', function(c) return ('%02x'):format(c:byte()) end))";
      commands.push([
        "SET",
        key,
        text.startsWith("HYLL") ? { hex: String(await redis.call("EVAL", toHex, 1, key)) } : text,
      ]);
    } else if (type === "hash") {
      commands.push(["HSET", key, ...(await list("HGETALL", key))]);
    } else if (type === "zset") {
      commands.push(["ZADD", key, ...(await list("ZRANGE", key, "0", "-1", "WITHSCORES")).reverse()]);
    } else if (type === "stream") {
      const entries = (await redis.call("XRANGE", key, "-", "+")) as [string, string[]][];
      commands.push(...entries.map(([id, fields]) => ["XADD", key, id, ...fields]));
    } else {
      throw new Error(`${key} is a ${type}`);
    }
    const life = Number(await redis.call("PTTL", key));
    // Rounded up to whole hours, so that a slow machine sees no key expire.
    if (life > 0) commands.push(["EXPIRE", key, String(Math.ceil(life / HOUR) * 3600)]);
  }
  return commands;
}

export async function dumpD1(weir: Weir, pattern = "*"): Promise<Row[]> {
  const tables = await weir.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB ?", pattern);
  const rows: Row[] = [];
  for (const table of tables.map(({ name }) => String(name)).filter((name) => !/^(_|d1_|sqlite_)/.test(name))) {
    for (const columns of await weir.sql(`SELECT * FROM ${table}`)) rows.push([table, columns]);
  }
  return rows;
}

export async function loadRedis({ redis }: Weir, file: string): Promise<void> {
  for (const command of readLines<Command>(file)) {
    await redis.call(...command.map((word) => (typeof word === "string" ? word : Buffer.from(word.hex, "hex"))));
  }
}

/** Replaces the rows of each table that the file names. */
export async function loadD1(weir: Weir, file: string): Promise<void> {
  const rows = readLines<Row>(file);
  const database = await weir.workerd.database();
  const tables = [...new Set(rows.map(([table]) => table))];
  const insert = ([table, columns]: Row) => {
    const names = Object.keys(columns);
    const statement = database.prepare(`INSERT INTO ${table} (${names}) VALUES (${names.map(() => "?")})`);
    return statement.bind(...Object.values(columns));
  };
  await database.batch([...tables.map((table) => database.prepare(`DELETE FROM ${table}`)), ...rows.map(insert)]);
}
