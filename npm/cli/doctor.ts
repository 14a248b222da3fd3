import { parseArgs } from "node:util";
import { Failure } from "../lib/failure.ts";
import { developmentSecrets, isLoopback, keysIn, readSecrets } from "../lib/secrets.ts";

interface Status {
  ok: boolean;
  findings: { check: string; level: "ok" | "warn" | "fail"; detail: string; advice?: string }[];
}

function statusUrl(address: string): URL {
  const bare = !address.includes("://");
  const url = URL.parse("/_weir/v1/status", bare ? `https://${address}` : address);
  if (!url) throw new Failure(`"${address}" is not a URL`);
  if (bare && isLoopback(url)) url.protocol = "http:";
  if (url.protocol === "https:" || isLoopback(url)) return url;
  throw new Failure(`the admin key would travel unencrypted: use https://${url.host}`);
}

async function fetchStatus(url: URL, key: string): Promise<Status> {
  const response = await fetch(url, {
    headers: { authorization: `Bearer ${key}` },
    redirect: "manual",
    signal: AbortSignal.timeout(30_000),
  }).catch((error) => {
    throw new Failure(`${url.origin} did not answer: ${error.cause?.message || error.message}`);
  });
  const body = await response.json().catch(() => undefined);
  if (Array.isArray(body?.findings)) return body;
  throw new Failure(`${url} answered ${response.status}: ${body?.detail ?? "this does not look like Weir"}`);
}

export async function run(args: string[]): Promise<void> {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: { "secrets-file": { type: "string" } },
  });
  const [address, ...others] = positionals;
  if (!address || others.length > 0) throw new Failure("name one URL: weir doctor https://example.com");
  const url = statusUrl(address);

  const file = values["secrets-file"];
  const given = (file ? readSecrets(file) : process.env).WEIR_ADMIN_KEY;
  const [key] = keysIn(given || (isLoopback(url) ? developmentSecrets(".").WEIR_ADMIN_KEY : ""));
  if (!key) throw new Failure("set WEIR_ADMIN_KEY, or name a file that has it with --secrets-file");

  const { ok, findings } = await fetchStatus(url, key);
  const width = Math.max(...findings.map(({ check }) => check.length));
  for (const { check, level, detail, advice } of findings) {
    console.log(`${level.padEnd(4)}  ${check.padEnd(width)}  ${detail}`);
    if (advice) console.log(`${" ".repeat(width + 8)}${advice}`);
  }
  if (!ok) process.exitCode = 1;
}
