// Reads access logs into a list of visits. access-log-line.ts knows the formats.
import { hash } from "node:crypto";
import { createReadStream } from "node:fs";
import { pipeline, type Readable } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import { createGunzip } from "node:zlib";
import { addressesIn, type Fields, fieldsOf } from "./access-log-line.ts";
import { Failure } from "./failure.ts";
import { splitLines } from "./lines.ts";

export interface Visit {
  time: number;
  ip: string;
  method: string;
  /** Empty if the log does not say. */
  host: string;
  /** The path and query. */
  target: string;
  status: number;
  /** The size of the response. */
  bytes: number;
  agent: string;
}

export interface AccessLog {
  /** In order of time. */
  visits: Visit[];
  skipped: number;
  /** The first of the skipped lines, each with its place and the reason. */
  examples: string[];
  /** Choices and doubts about who the visitors are, for the user to check. */
  notes: string[];
}

export interface LogOptions {
  /** False takes the address that connected as the visitor's, even where a line has a forwarded one. */
  forwarded?: boolean;
  /** For lines that name none. */
  host?: string;
}

const MOST_LINES = 5_000_000;
const MOST_EXAMPLES = 20;

const REQUEST = /^([A-Z-]+) (?:https?:\/\/([^/ ]+))?(\/\S*)(?: HTTP\/[\d.]+)?$/i;
const TIME = /^(\d{1,2})\/([a-z]{3})\/(\d{4}):(\d\d:\d\d:\d\d(?:\.\d+)?) ([+-]\d{4})$/i;
const ISO_TIME = /^\d{4}-\d\d-\d\d[T ][\d:.]+ ?(Z|[+-][\d:]+)$/i;
const UNIX_TIME = /^(\d{10}|\d{13}|\d{16}|\d{19})(\.\d+)?$/;
const PRIVATE_ADDRESS = /^(::ffff:)?(10|127|192\.168|169\.254|172\.(1[6-9]|2\d|3[01]))\.|^(::1$|f[cd]..:|fe80:)/i;

/** A Unix time has ten digits of seconds, and may go on to milliseconds, microseconds or nanoseconds. */
function parseTime(text: string): number {
  if (TIME.test(text)) return Date.parse(text.replace(TIME, "$1 $2 $3 $4 $5"));
  if (UNIX_TIME.test(text)) return Number(text.replace(".", "").padEnd(13, "0").slice(0, 13));
  return ISO_TIME.test(text) ? Date.parse(text) : Number.NaN;
}

/** A client that was logged by its host name gets an address of its own. */
function peerAddress(peer: string): string {
  const [address] = addressesIn(peer);
  if (address) return address;
  const digits = hash("sha1", peer);
  return `2001:${digits.slice(0, 4)}:${digits.slice(4, 8)}:${digits.slice(8, 12)}::1`;
}

/** The visitor comes first in the list, unless a proxy on the visitor's own network put a private address there. */
function forwardedAddress({ forwarded = "" }: Fields): string | undefined {
  const addresses = addressesIn(forwarded);
  return addresses.find((address) => !PRIVATE_ADDRESS.test(address)) ?? addresses[0];
}

function hostName(text = ""): string | undefined {
  return ["-", "_"].includes(text) ? undefined : URL.parse(`https://${text}`)?.hostname;
}

/** A visit from the address that connected, or the reason why the line is none. */
function toVisit(fields: Fields, defaultHost: string): Visit | string {
  const missing = (["time", "peer", "request", "status"] as const).find((name) => !fields[name]);
  if (missing)
    return `no field gives the ${{ time: "time", peer: "client's address", request: "method and path", status: "status" }[missing]}`;
  // A format with no user agent is no sign of a bot.
  const { peer = "", request = "", agent = "Mozilla/5.0" } = fields;
  const time = parseTime(fields.time ?? "");
  if (Number.isNaN(time)) return "the time is not like 17/May/2015:10:05:03 +0000, 2015-05-17T10:05:03Z or 1431857103";
  const [, method, authority, target] = REQUEST.exec(request) ?? [];
  if (!method || !target) return "the request is not a method and a path";
  if (/^(CONNECT|TRACE|TRACK)$/i.test(method)) return `a Worker is never sent ${method}`;
  if (!/^[2-5]\d\d$/.test(fields.status ?? "")) return "the status is not from 200 to 599";
  return {
    time,
    ip: peerAddress(peer),
    method: method.toUpperCase(),
    host: hostName(fields.host) ?? hostName(authority) ?? defaultHost,
    target,
    status: Number(fields.status),
    bytes: Number(fields.bytes) || 0,
    agent: agent === "-" ? "" : agent.replace(/[^ -~]/g, "?"),
  };
}

function notesOn(visits: Visit[], forwardedLines: number, { forwarded = true }: LogOptions): string[] {
  const lines = `${forwardedLines} of ${visits.length} lines have a forwarded address`;
  if (forwardedLines > 0 && forwarded)
    return [`${lines}, which was taken as the visitor's. --no-forwarded ignores it.`];
  if (forwardedLines > 0) return [`${lines}, which was ignored.`];
  const fromOneAddress =
    visits.every(({ ip }) => ip === visits[0]?.ip) && visits.some(({ agent }) => agent !== visits[0]?.agent);
  const mostlyPrivate = visits.filter(({ ip }) => PRIVATE_ADDRESS.test(ip)).length > visits.length / 2;
  if (!fromOneAddress && !mostlyPrivate) return [];
  return [
    `The requests come from ${fromOneAddress ? "one address" : "private addresses"}, as they would through a proxy. ` +
      "If so, limits and dedupe took many visitors for one: add X-Forwarded-For to the log.",
  ];
}

function open(path: string): Readable {
  if (path === "-") return process.stdin;
  // An error reaches whoever reads the stream.
  return path.endsWith(".gz") ? pipeline(createReadStream(path), createGunzip(), () => {}) : createReadStream(path);
}

export async function readAccessLog(paths: string[], options: LogOptions = {}): Promise<AccessLog> {
  const defaultHost = options.host === undefined ? "" : hostName(options.host.replace(/^https?:\/\//i, ""));
  if (defaultHost === undefined) throw new Failure(`"${options.host}" is not a host name`);
  const log: AccessLog = { visits: [], skipped: 0, examples: [], notes: [] };
  let forwardedLines = 0;
  const add = (line: string): string | undefined => {
    const fields = fieldsOf(line);
    if (typeof fields === "string") return fields;
    const visit = toVisit(fields, defaultHost);
    if (typeof visit === "string") return visit;
    const forwarded = forwardedAddress(fields) ?? visit.ip;
    if (forwarded !== visit.ip) forwardedLines += 1;
    log.visits.push(options.forwarded === false ? visit : { ...visit, ip: forwarded });
    return undefined;
  };

  for (const path of paths) {
    let number = 0;
    for await (const raw of splitLines(open(path).setEncoding("utf8"), path)) {
      number += 1;
      if (number === 1 && raw.includes("\0"))
        throw new Failure(`${path} is not UTF-8 text: save it so, or name it .gz if it is compressed`);
      const line = stripVTControlCharacters(raw).replace(/\s+/g, " ").trim();
      const problem = line && add(line);
      if (problem && ++log.skipped <= MOST_EXAMPLES) log.examples.push(`${path}:${number}: ${problem}`);
      if (log.visits.length > MOST_LINES) throw new Failure(`a log may have ${MOST_LINES} lines at most: split it`);
    }
  }
  if (log.visits.length === 0) throw new Failure([`no request in ${paths.join(", ")}`, ...log.examples].join("\n  "));
  // Servers log a request when it ends, and rotated files come in any order.
  log.visits.sort((a, b) => a.time - b.time);
  return { ...log, notes: notesOn(log.visits, forwardedLines, options) };
}
