// Requests to the isolates. `fetch` would spend more time on each than Weir does.
import { Agent, type IncomingHttpHeaders, type OutgoingHttpHeaders, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { readBody } from "../../npm/local/http.ts";
import { ADMIN_KEY, type Weir } from "../../tests/worker/support/weir.ts";

export interface Reply {
  /** 0 if the connection broke, so that the outcome is unknown. */
  status: number;
  headers: IncomingHttpHeaders;
  text: string;
  sentAt: number;
  receivedAt: number;
}

/** Longer than any call of the soak may take. */
const GIVE_UP_MS = 60_000;
/** Leaves the machine to the isolates while they restart. */
const PAUSE_AFTER_BREAK_MS = 100;

export class Client {
  readonly statuses: Record<number, number> = {};
  /** Requests that got no answer in time, or a 500. */
  readonly mishandled: string[] = [];
  readonly #agent = new Agent({ keepAlive: true, maxFreeSockets: 512 });
  readonly #weir: Weir;
  #turn = 0;

  constructor(weir: Weir) {
    this.#weir = weir;
  }

  get answered(): number {
    return Object.values(this.statuses).reduce((sum, count) => sum + count, 0);
  }

  /** A call under /_weir/v1, with a JSON body. */
  api(method: string, path: string, body?: unknown, headers: OutgoingHttpHeaders = {}): Promise<Reply> {
    const authorized = { ...headers, authorization: `Bearer ${ADMIN_KEY}` };
    return this.#send(method, `/_weir/v1${path}`, authorized, JSON.stringify(body));
  }

  visit(path: string, headers: OutgoingHttpHeaders = {}): Promise<Reply> {
    return this.#send("GET", path, headers);
  }

  stop(): void {
    this.#agent.destroy();
  }

  async #send(method: string, path: string, headers: OutgoingHttpHeaders, body?: string): Promise<Reply> {
    const sentAt = Date.now();
    const { hostname, port } = new URL(this.#weir.url(this.#turn++));
    const answer = await new Promise<Pick<Reply, "status" | "headers" | "text">>((resolve) => {
      const broken = () => resolve({ status: 0, headers: {}, text: "" });
      // One host for all isolates, since a page is cached by its host.
      const options = { hostname, port, method, path, headers: { ...headers, host: "localhost" } };
      const sending = request({ ...options, agent: this.#agent, timeout: GIVE_UP_MS }, (response) => {
        const { statusCode: status = 0, headers } = response;
        readBody(response).then((bytes) => resolve({ status, headers, text: bytes.toString() }), broken);
      });
      sending.on("timeout", () => {
        this.mishandled.push(`${path}: no answer`);
        sending.destroy();
      });
      sending.on("error", broken).end(body);
    });
    this.statuses[answer.status] = (this.statuses[answer.status] ?? 0) + 1;
    // Cron's 500 only reports a job that met a fault.
    if (answer.status === 500 && !path.endsWith("/cron")) this.mishandled.push(`${path}: ${answer.text}`);
    if (answer.status === 0) await sleep(PAUSE_AFTER_BREAK_MS);
    return { ...answer, sentAt, receivedAt: Date.now() };
  }
}
