// The wire format of Upstash's REST API.
import type { IncomingHttpHeaders } from "node:http";
import type { Argument, Reply } from "../redis.ts";

/** A whole request turned away before anything ran. */
export class Refusal extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export interface Trip {
  endpoint: "command" | "pipeline" | "multi-exec" | "subscribe";
  commands: Argument[][];
}

export type Format = "json" | "base64" | "resp2";

const MAX_KEY_BYTES = 32 * 1024;

const NOT_ON_REST = new Set(
  `BLPOP BRPOP BRPOPLPUSH BLMOVE BLMPOP BZPOPMAX BZPOPMIN BZMPOP WATCH UNWATCH DISCARD MULTI EXEC
  CLUSTER READONLY READWRITE AUTH HELLO SELECT CLIENT QUIT RESET SUBSCRIBE PSUBSCRIBE SSUBSCRIBE MONITOR
  SHUTDOWN REPLICAOF SLAVEOF SYNC PSYNC WAIT`.split(/\s+/),
);

export function commandName(command: Argument[]): string {
  return String(command[0]).toUpperCase();
}

/** Why Upstash would not run this command, if it would not. */
export function objection(name: string, command: Argument[]): string | undefined {
  const blocks = name.startsWith("XREAD") && command.some((argument) => /^block$/i.test(String(argument)));
  if (blocks || NOT_ON_REST.has(name)) return `ERR Command "${name}" is not allowed in REST`;
  const keys = name.startsWith("EVAL") ? command.slice(3, 3 + Number(command[2])) : command.slice(1, 2);
  if (keys.some((key) => Buffer.byteLength(key) > MAX_KEY_BYTES)) return "ERR max key size exceeded";
  return undefined;
}

function parseCommand(json: unknown): Argument[] {
  if (!Array.isArray(json) || json.length === 0) throw new Refusal(400, "ERR a command must be a non-empty array");
  return json.map((argument) => {
    if (typeof argument === "string" || typeof argument === "number") return String(argument);
    throw new Refusal(400, "ERR unsupported argument type: use strings and numbers");
  });
}

function parsePathCommand(path: string, query: string, body: Buffer): Argument[] {
  const parameters = [...new URLSearchParams(query)].filter(([name]) => name !== "_token");
  return [
    ...path.slice(1).split("/").map(decodeURIComponent),
    ...(body.length > 0 ? [body] : []),
    ...parameters.flatMap(([name, value]) => (value ? [name, value] : [name])),
  ];
}

export function parseTrip(path: string, query: string, body: Buffer): Trip {
  try {
    if (path === "/") return { endpoint: "command", commands: [parseCommand(JSON.parse(body.toString()))] };
    const channel = /^\/subscribe\/(.+)/i.exec(path)?.[1];
    if (channel) return { endpoint: "subscribe", commands: [["SUBSCRIBE", decodeURIComponent(channel)]] };
    const endpoint = path.slice(1);
    if (endpoint !== "pipeline" && endpoint !== "multi-exec") {
      return { endpoint: "command", commands: [parsePathCommand(path, query, body)] };
    }
    const list: unknown = JSON.parse(body.toString());
    if (!Array.isArray(list) || list.length === 0) throw new Refusal(400, `ERR empty ${endpoint} request`);
    return { endpoint, commands: list.map(parseCommand) };
  } catch (error) {
    throw error instanceof Refusal ? error : new Refusal(400, "ERR failed to parse command");
  }
}

export function parseFormat(headers: IncomingHttpHeaders, trip: Trip): Format {
  const format = headers["upstash-response-format"] ?? "json";
  const base64 = headers["upstash-encoding"] === "base64";
  if (format === "json") return base64 ? "base64" : "json";
  if (format === "resp2" && !base64 && trip.endpoint !== "multi-exec") return "resp2";
  throw new Refusal(400, `ERR response format "${format}" is not available for this request`);
}

function toJson(reply: Reply, base64: boolean): unknown {
  if (Buffer.isBuffer(reply)) return reply.toString(base64 ? "base64" : "utf8");
  if (typeof reply === "string") return base64 && reply !== "OK" ? btoa(reply) : reply;
  if (Array.isArray(reply)) return reply.map((item) => toJson(item, base64));
  return reply instanceof Error ? reply.message : reply;
}

function toResp(reply: Reply): Argument[] {
  if (Buffer.isBuffer(reply)) return [`$${reply.length}\r\n`, reply, "\r\n"];
  if (Array.isArray(reply)) return [`*${reply.length}\r\n`, ...reply.flatMap(toResp)];
  if (reply instanceof Error) return [`-${reply.message}\r\n`];
  if (reply === null) return ["$-1\r\n"];
  return [`${typeof reply === "number" ? ":" : "+"}${reply}\r\n`];
}

export function encodeReplies(trip: Trip, replies: Reply[], format: Format): string | Buffer {
  if (format === "resp2") return Buffer.concat(replies.flatMap(toResp).map((part) => Buffer.from(part)));
  const items = replies.map((reply) =>
    reply instanceof Error ? { error: reply.message } : { result: toJson(reply, format === "base64") },
  );
  return JSON.stringify(trip.endpoint === "command" ? items[0] : items);
}
