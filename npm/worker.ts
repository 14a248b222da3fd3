// The types of the package's main entry, src/runtime/worker.js.
/// <reference path="./toml.d.ts" preserve="true" />
import type { Client } from "./client/types.ts";

export { WeirError } from "./client/error.js";
export type * from "./client/types.ts";

// Empty, so that they merge with Cloudflare's types in a project that has those, and stand in where it has none.
declare global {
  interface ScheduledController {}
  namespace Cloudflare {
    interface Env {}
  }
}

interface PlainContext {
  waitUntil(work: Promise<unknown>): void;
  passThroughOnException(): void;
  props: unknown;
}

interface PlainHandlers<Env> {
  fetch?(request: Request, env: Env, ctx: PlainContext): Response | Promise<Response>;
  scheduled?(event: { cron: string; scheduledTime: number }, env: Env, ctx: PlainContext): void | Promise<void>;
}

// biome-ignore lint/suspicious/noTsIgnore: only some projects have this type, and the emitted file must suit them all
/** @ts-ignore */
type CloudflareHandlers<Env> = ExportedHandler<Env>;

/** A Worker's default export, such as a Hono app. */
export type App<Env> = keyof ScheduledController extends never ? PlainHandlers<Env> : CloudflareHandlers<Env>;

export type Handlers = Required<Pick<App<unknown>, "fetch" | "scheduled">>;

/**
 * The Worker's handlers.
 * @param config The text of weir.toml.
 * @param app The application. Its `fetch` stands in for the origin, and its handlers get `env.WEIR`.
 */
export declare function weir<Env = Cloudflare.Env>(config: string, app?: App<Env & { WEIR: Client }>): Handlers;

/** The same client as `env.WEIR`, for code that has no `env` at hand. */
export declare const client: Client;

/** Export it from the Worker's entry to let other Workers call Weir over a service binding. */
export declare class WeirEntrypoint {}
