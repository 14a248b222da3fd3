// Access logs in the combined format, or the common one, as Apache and nginx write them.
import { hash } from "node:crypto";
import { createReadStream } from "node:fs";
import { isIP } from "node:net";
import { createInterface } from "node:readline";
import { pipeline, type Readable } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import { createGunzip } from "node:zlib";
import { Failure } from "./failure.ts";

export interface Visit {
  time: number;
  ip: string;
  method: string;
  /** The path and query. */
  target: string;
  status: number;
  agent: string;
}

export interface AccessLog {
  /** In order of time. */
  visits: Visit[];
  skipped: number;
  /** The first of the skipped lines, each with its place and the reason. */
  examples: string[];
}

const MOST_LINES = 5_000_000;
const MOST_EXAMPLES = 20;

const QUOTED = String.raw`"((?:[^"\\]|\\.)*)"`;
const LINE = new RegExp(
  String.raw`^([^[]+)\[([^\]]+)\]\s+${QUOTED}\s+(\d{3})\s+(?:\d+|-)(?:\s+${QUOTED}\s+${QUOTED}|$)`,
);
const REQUEST = /^([A-Z-]+) +(?:https?:\/\/[^/ ]+)?(\/\S*)(?: +HTTP\/[\d.]+)?$/i;
const TIME = /^(\d{1,2})\/([a-z]{3})\/(\d{4}):(\d\d:\d\d:\d\d(?:\.\d+)?) +([+-]\d{4})$/i;
const ISO_TIME = /^\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)$/;

/** The first address before the time, which may follow a virtual host. A host name gets an address of its own. */
function clientAddress(prefix: string): string {
  const fields = prefix.trim().split(/[\s,]+/);
  const address = fields.find(isIP);
  if (address) return address;
  const digits = hash("sha1", fields.at(-3) ?? prefix);
  return `fd${digits.slice(0, 2)}:${digits.slice(2, 6)}:${digits.slice(6, 10)}:${digits.slice(10, 14)}::1`;
}

function parseTime(text: string): number {
  if (TIME.test(text)) return Date.parse(text.replace(TIME, "$1 $2 $3 $4 $5"));
  return ISO_TIME.test(text) ? Date.parse(text) : Number.NaN;
}

/** A visit, or the reason why the line is none. */
function parseLine(line: string): Visit | string {
  const fields = LINE.exec(line);
  if (!fields) return "not in the combined log format";
  // The common format names no agent, which is no sign of a bot.
  const [, prefix = "", when = "", request = "", code, , agent = "Mozilla/5.0"] = fields;
  const time = parseTime(when);
  if (Number.isNaN(time)) return "the time is not like 17/May/2015:10:05:03 +0000";
  const [, method, target] = REQUEST.exec(request) ?? [];
  if (!method || !target) return "the request is not a method and a path";
  const status = Number(code);
  if (status < 200 || status > 599) return `${code} is not a final status`;
  const printable = agent === "-" ? "" : agent.replace(/[^ -~]/g, "?");
  return { time, ip: clientAddress(prefix), method: method.toUpperCase(), target, status, agent: printable };
}

function open(path: string): Readable {
  if (path === "-") return process.stdin;
  // An error reaches whoever reads the stream.
  return path.endsWith(".gz") ? pipeline(createReadStream(path), createGunzip(), () => {}) : createReadStream(path);
}

export async function readAccessLog(paths: string[]): Promise<AccessLog> {
  const log: AccessLog = { visits: [], skipped: 0, examples: [] };
  for (const path of paths) {
    let number = 0;
    for await (const raw of createInterface({ input: open(path), crlfDelay: Number.POSITIVE_INFINITY })) {
      number += 1;
      const line = stripVTControlCharacters(raw).replace(/\s+/g, " ").trim();
      if (line === "") continue;
      const visit = parseLine(line);
      if (typeof visit !== "string") log.visits.push(visit);
      else if (++log.skipped <= MOST_EXAMPLES) log.examples.push(`${path}:${number}: ${visit}`);
      if (log.visits.length > MOST_LINES) throw new Failure(`a log may have ${MOST_LINES} lines at most: split it`);
    }
  }
  if (log.visits.length === 0) throw new Failure([`no request in ${paths.join(", ")}`, ...log.examples].join("\n  "));
  // Servers log a request when it ends, and rotated files come in any order.
  log.visits.sort((a, b) => a.time - b.time);
  return log;
}
