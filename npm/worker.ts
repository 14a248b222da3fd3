// The types of the package's main entry, src/runtime/worker.js.
/// <reference path="./toml.d.ts" preserve="true" />
import type { Client } from "./client/types.ts";

export { WeirError } from "./client/error.js";
export type * from "./client/types.ts";

/** The part of Cloudflare's `ExecutionContext` that needs none of its types. A handler may declare the whole. */
export interface Context {
  waitUntil(work: Promise<unknown>): void;
  passThroughOnException(): void;
}

export interface CronEvent {
  cron: string;
  scheduledTime: number;
}

// biome-ignore lint/suspicious/noExplicitAny: these events' types are Cloudflare's, which a project may not have
type PlatformEvent = any;

/** A Worker's default export, such as a Hono app. */
export interface App<Env> {
  fetch?(request: Request, env: Env, ctx: Context): Response | Promise<Response>;
  scheduled?(event: CronEvent, env: Env, ctx: Context): unknown;
  queue?(batch: PlatformEvent, env: Env, ctx: Context): unknown;
  email?(message: PlatformEvent, env: Env, ctx: Context): unknown;
  tail?(events: PlatformEvent, env: Env, ctx: Context): unknown;
}

export interface Handlers {
  fetch(request: Request, env: unknown, ctx: Context): Response | Promise<Response>;
  scheduled(event: CronEvent, env: unknown, ctx: Context): void | Promise<void>;
}

declare global {
  namespace Cloudflare {
    interface Env {}
  }
}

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
