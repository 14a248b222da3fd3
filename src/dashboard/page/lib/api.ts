// Calls Weir's API with the admin key, and words each kind of failure.
import type { Operations } from "../../../../npm/client/openapi.ts";
import { sentence } from "./format.ts";

export type Reply<Id extends keyof Operations> = Operations[Id]["reply"];

type Method = "GET" | "PUT" | "POST" | "DELETE";

const TIMEOUT_MS = 60_000;

export class ApiError extends Error {
  /** 0 if Weir did not answer. */
  readonly status: number;

  constructor(message: string, status = 0) {
    super(message);
    this.status = status;
  }
}

// Never stored: the site behind the gateway shares this origin, and could read it.
let adminKey = "";

export function useKey(key: string): void {
  // `fetch` would throw on such a header, which would look like a network failure.
  if (/[^ -~]/.test(key)) throw new Error("Weir did not accept the key. It has a character that no key has.");
  adminKey = key;
}

/** Gives the reply as text. The input is the query of a GET or DELETE, and else the body. */
export async function send(method: Method, path: string, input: object = {}): Promise<string> {
  const hasBody = method === "PUT" || method === "POST";
  const given = hasBody ? [] : Object.entries(input).filter(([, value]) => value !== undefined);
  const query = given.length > 0 ? `?${new URLSearchParams(given)}` : "";
  const doubt = method === "GET" ? "" : " The change may or may not have been made.";
  let response: Response;
  let text: string;
  try {
    response = await fetch(`/_weir/v1${path}${query}`, {
      method,
      headers: { authorization: `Bearer ${adminKey}` },
      body: hasBody ? JSON.stringify(input) : undefined,
      cache: "no-store",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch {
    throw new ApiError(`Weir did not answer. Check your connection, and that the Worker is running.${doubt}`);
  }
  const type = response.headers.get("content-type") ?? "";
  // A cron run in which a job failed has an error status, and the ordinary reply.
  if (type.startsWith("application/json")) return text;
  if (!type.startsWith("application/problem+json")) {
    throw new ApiError(`The request failed with status ${response.status}, and the reply was not Weir's.${doubt}`);
  }
  const detail = sentence(JSON.parse(text).detail);
  const { status } = response;
  throw new ApiError([401, 403].includes(status) ? `Weir did not accept the key. ${detail}` : detail, status);
}

export async function api<Id extends keyof Operations>(
  method: Method,
  path: string,
  input?: Operations[Id]["input"],
): Promise<Reply<Id>> {
  return JSON.parse(await send(method, path, input));
}
