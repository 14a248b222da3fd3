// Stands between the local Worker and the user's Redis, to learn every key that the Worker names.
import { Failure } from "../../lib/failure.ts";
import { isLoopback, type Secrets } from "../../lib/secrets.ts";
import { listen, readBody } from "../../local/http.ts";

const TIMEOUT_MS = 15_000;
const KEYS_PER_DELETE = 1000;

export interface Relay {
  /** The secrets that send a Worker through it. */
  bindings: Record<string, string>;
  /** Deletes those of the Worker's keys that end like this. */
  loseKeys(ending: string): Promise<void>;
  /** Runs `work` while Redis still gets every command, but no reply reaches the Worker. */
  loseReplies(work: () => Promise<unknown>): Promise<void>;
  /** Stops it and deletes the keys. Gives the number of commands that took. */
  cleanUp(): Promise<number>;
}

/** `name` starts the names of the database's two secrets. */
export async function startRelay(name: string, secrets: Secrets, prefix: string): Promise<Relay> {
  const [urlName, tokenName] = [`${name}_REST_URL`, `${name}_REST_TOKEN`];
  const [url, token] = [URL.parse(secrets[urlName] ?? ""), secrets[tokenName]];
  if (!url || !(url.protocol === "https:" || (url.protocol === "http:" && isLoopback(url)))) {
    throw new Failure(`${urlName} must be the https:// address of the database's REST API`);
  }
  if (!token) throw new Failure(`${urlName} is set, but ${tokenName} is not`);
  const send = (path: string, body: string, headers: Record<string, string>) =>
    fetch(url.href.replace(/\/$/, "") + path, {
      method: "POST",
      headers,
      body,
      redirect: "manual",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });

  // Scripts declare all their keys, so this finds them without a SCAN, which would bill for the whole database.
  const keys = new Set<string>();
  const pending = new Set<Promise<unknown>>();
  let losesReplies = false;
  const server = await listen((request, response) => {
    const relayed = (async () => {
      const body = String(await readBody(request));
      for (const word of [JSON.parse(body)].flat(2)) if (String(word).startsWith(`${prefix}:`)) keys.add(word);
      const reply = await send(request.url ?? "", body, protocolHeaders(Object.entries(request.headers)));
      const bytes = Buffer.from(await reply.arrayBuffer());
      if (losesReplies) response.destroy();
      else response.writeHead(reply.status, protocolHeaders([...reply.headers])).end(bytes);
    })().catch(() => response.destroy());
    pending.add(relayed);
    void relayed.then(() => pending.delete(relayed));
  });

  async function deleteKeys(left: string[]): Promise<number> {
    let commands = 0;
    for (; left.length > 0; commands++) {
      const command = JSON.stringify(["DEL", ...left.splice(0, KEYS_PER_DELETE)]);
      const reply = await send("/", command, {
        authorization: `Bearer ${token}`,
        "content-type": "application/json",
      });
      const { error } = await reply.json();
      if (error) throw new Error(error);
    }
    return commands;
  }

  return {
    bindings: { [urlName]: server.url, [tokenName]: token },
    async loseKeys(ending) {
      await deleteKeys([...keys].filter((key) => key.endsWith(ending)));
    },
    async loseReplies(work) {
      losesReplies = true;
      await work().finally(() => {
        losesReplies = false;
      });
    },
    async cleanUp() {
      await server.stop();
      await Promise.all(pending);
      return deleteKeys([...keys]);
    },
  };
}

function protocolHeaders(headers: [string, unknown][]): Record<string, string> {
  const kept = headers.filter(([name]) => /^(authorization|content-type|upstash-.*)$/.test(name));
  return Object.fromEntries(kept.map(([name, value]) => [name, String(value)]));
}
