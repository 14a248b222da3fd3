import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { type Listening, listen, readBody } from "../../../npm/local/http.ts";

export interface OriginRequest {
  method: string;
  /** The path and query, as sent. */
  url: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export interface OriginReply {
  status?: number;
  headers?: OutgoingHttpHeaders;
  body?: string | Uint8Array;
}

/** Returns a reply; or returns nothing and works `response` itself, to stream, hang or die. */
export type OriginHandler = (
  request: OriginRequest,
  response: ServerResponse,
) => OriginReply | undefined | Promise<OriginReply | undefined>;

export interface Origin extends Listening {
  handler: OriginHandler;
  /** The latest requests, oldest first. */
  requests: OriginRequest[];
}

const REQUESTS_KEPT = 20_000;

export async function startOrigin(handler: OriginHandler = ({ url }) => ({ body: `page ${url}` })): Promise<Origin> {
  const http = await listen(async (incoming, response) => {
    const body = await readBody(incoming).catch(() => undefined);
    if (!body) return;
    const request = { method: incoming.method ?? "", url: incoming.url ?? "", headers: incoming.headers, body };
    if (origin.requests.push(request) > REQUESTS_KEPT) origin.requests.splice(0, REQUESTS_KEPT / 2);
    const reply = await origin.handler(request, response);
    if (!reply) return;
    response.statusCode = reply.status ?? 200;
    for (const [name, value] of Object.entries(reply.headers ?? {})) response.setHeader(name, value ?? "");
    response.end(reply.body);
  });
  const origin: Origin = { ...http, handler, requests: [] };
  return origin;
}

/** A config that names this origin, unless it names its own, and has its URL in place of `{origin}`. */
export function withOrigin(config: string, origin: Origin): string {
  const whole = /^\s*origin\s*=/m.test(config) ? config : `origin = "{origin}"\n${config}`;
  return whole.replaceAll("{origin}", origin.url);
}
