import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { scratch } from "../npm/lib/scratch.ts";
import { LOCAL_SECRETS } from "../npm/local/bindings.ts";
import type { LoadRequest } from "./workload.ts";

/** Latencies are in microseconds. Errors include every status from 400 up. */
export interface WrkResult {
  requests: number;
  microseconds: number;
  p50: number;
  p99: number;
  errors: number;
}

// Every serial number has as many digits as the first, so a body's length is known beforehand.
let nextSerial = 1e12;
const SERIALS_PER_RUN = 1e9;

function onTheWire({ method = "GET", path, headers, body }: LoadRequest, host: string): string {
  const text = typeof body === "string" ? body : (JSON.stringify(body) ?? "");
  const fields = {
    host,
    "cf-connecting-ip": "192.0.2.1",
    ...(path.startsWith("/_weir/") && { authorization: `Bearer ${LOCAL_SECRETS.WEIR_API_KEY}` }),
    ...(text && {
      "content-type": "application/json",
      "content-length": Buffer.byteLength(text.replaceAll("{n}", String(nextSerial))),
    }),
    ...headers,
  };
  const lines = Object.entries(fields).map(([name, value]) => `${name}: ${value}\r\n`);
  return `${method} ${path} HTTP/1.1\r\n${lines.join("")}\r\n${text}`;
}

export async function wrk(
  url: string,
  requests: LoadRequest[],
  connections: number,
  seconds: number,
): Promise<WrkResult> {
  const { host } = new URL(url);
  const file = join(scratch({ requests: requests.map((request) => onTheWire(request, host)).join("\0") }), "requests");
  nextSerial += SERIALS_PER_RUN;
  const options = `--threads 1 --connections ${connections} --duration ${seconds}s --timeout 10s`.split(" ");
  const script = ["--script", join(import.meta.dirname, "wrk.lua"), url, "--", file, String(nextSerial)];
  const { stdout } = await promisify(execFile)("wrk", [...options, ...script], { timeout: (seconds + 30) * 1000 });
  return JSON.parse(stdout.slice(stdout.lastIndexOf("{")));
}
