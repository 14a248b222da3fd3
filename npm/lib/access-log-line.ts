// One line of an access log: Apache's and nginx's text formats, or the JSON of Cloudflare Logpush, Caddy or nginx.
import { isIP } from "node:net";

/** What a line says, as text. A field that its format does not have is undefined. */
export interface Fields {
  time?: string;
  /** Who connected, which behind a proxy is the proxy. */
  peer?: string;
  /** X-Forwarded-For, or the like. */
  forwarded?: string;
  host?: string;
  /** As in "GET /path HTTP/1.1". */
  request?: string;
  status?: string;
  bytes?: string;
  agent?: string;
}

const QUOTED = String.raw`"((?:[^"\\]|\\.)*)"`;
const TEXT_LINE = new RegExp(String.raw`^([^[]+)\[([^\]]+)\] ${QUOTED} (\d{3}) (\d+|-)(?: ${QUOTED} ${QUOTED}(.*)|$)`);
/** A field after the user agent: quoted or not, and perhaps named, as in xff="192.0.2.1". */
const EXTRA_FIELD = /(?:([\w-]+)=)?(?:"([^"]*)"|((?:\S+, )*\S+))/g;
const HOST_NAME = /^(([\w-]+\.)+[a-z][a-z\d-]+|localhost)(:\d+)?$/i;

/** The addresses in a list such as "192.0.2.1, [2001:db8::1]:443". */
export function addressesIn(list: string): string[] {
  const withoutPort = (entry: string) => entry.replace(/^\[(.*)\](:\d+)?$|^([\d.]+):\d+$/, "$1$3");
  return list
    .split(/[\s,]+/)
    .map(withoutPort)
    .filter(isIP);
}

function textFields(line: string): Fields | string {
  const match = TEXT_LINE.exec(line);
  if (!match) return "not in the combined log format, nor JSON";
  const [, prefix = "", time, request, status, bytes, , agent, rest = ""] = match;
  // The client comes before the identity and the user, and may follow a virtual host.
  const words = prefix.trim().split(/[\s,]+/);
  const client = words.some(isIP) ? words.findIndex(isIP) : Math.max(0, words.length - 3);
  const extras = [...rest.matchAll(EXTRA_FIELD)].map(([, name, quoted, bare]) => ({
    name,
    value: quoted ?? bare ?? "",
  }));
  const extra = (names: RegExp, fits: (value: string) => boolean) =>
    extras.find(({ name, value }) => (!name || names.test(name)) && fits(value))?.value;
  const isHost = (value: string) => HOST_NAME.test(value);
  // An unnamed address with a port is more likely the upstream server's.
  const listsAddresses = (value: string) => value.split(/[\s,]+/).some(isIP);
  return {
    time,
    peer: words[client],
    forwarded:
      extra(/xff|forward|real|connecting|client/i, listsAddresses) ??
      (words[client + 3] === undefined ? undefined : words.slice(client).join(",")),
    host: words.slice(0, client).findLast(isHost) ?? extra(/^(v?host|http_host|server(_name)?|sn)$/i, isHost),
    request,
    status,
    bytes,
    agent,
  };
}

/** Each field's names in Logpush, then in Caddy, then as nginx's variables and their usual short forms. */
const JSON_NAMES = {
  time: "edgestarttimestamp edgeendtimestamp ts time_iso8601 time_local msec time timestamp @timestamp",
  peer: "clientip request.remote_ip request.remote_addr remote_addr remote_ip client_ip ip",
  forwarded: `request.headers.cf-connecting-ip request.headers.x-forwarded-for request.client_ip
    http_cf_connecting_ip http_x_forwarded_for x_forwarded_for x-forwarded-for forwarded_for xff http_x_real_ip`,
  host: "clientrequesthost request.host host http_host vhost server_name",
  method: "clientrequestmethod request.method request_method method",
  target: "clientrequesturi clientrequestpath request.uri request_uri uri url path",
  query: "args query_string query",
  request: "request",
  status: "edgeresponsestatus status status_code",
  bytes: "edgeresponsebodybytes edgeresponsebytes size body_bytes_sent bytes_sent bytes",
  agent: "clientrequestuseragent request.headers.user-agent http_user_agent user_agent useragent agent",
};
const NAMES = new Map(Object.entries(JSON_NAMES).map(([field, names]) => [field, names.split(/\s+/)]));

/** An object's values as text, by their dotted paths in lower case. Caddy's headers are the deepest that matter. */
function flatten(object: object, found = new Map<string, string>(), prefix = "", depth = 0): Map<string, string> {
  for (const [name, value] of Object.entries(object)) {
    const path = prefix + name.trim().toLowerCase();
    if (typeof value !== "object" || Array.isArray(value)) found.set(path, String(value).trim());
    else if (value !== null && depth < 2) flatten(value, found, `${path}.`, depth + 1);
  }
  return found;
}

function jsonFields(line: string): Fields | string {
  let values: Map<string, string>;
  try {
    values = flatten(JSON.parse(line));
  } catch {
    return "not a whole JSON object: a JSON log has one on each line";
  }
  if (values.get("workersubrequest") === "true") return "a Worker's own subrequest, and no visitor's";
  const read = (field: keyof typeof JSON_NAMES) => {
    const given = (NAMES.get(field) ?? []).flatMap((name) => values.get(name) ?? []);
    return given.find((value) => value !== "" && value !== "-") ?? given[0];
  };
  const [method, target, query] = [read("method"), read("target"), read("query")];
  const search = query && query !== "-" && !target?.includes("?") ? `?${query}` : "";
  // nginx's $request is what was asked for, while its $uri may have been rewritten.
  const request = read("request") ?? (method && target && `${method} ${target.replaceAll(" ", "%20")}${search}`);
  return {
    time: read("time"),
    peer: read("peer"),
    forwarded: read("forwarded"),
    host: read("host"),
    request,
    status: read("status"),
    bytes: read("bytes"),
    // Caddy lists the headers that were sent, so a missing one was not.
    agent: read("agent") ?? (values.has("request.uri") ? "" : undefined),
  };
}

/** A line's fields, or the reason why it has none. */
export function fieldsOf(line: string): Fields | string {
  return line.startsWith("{") ? jsonFields(line) : textFields(line);
}
