// What a file in workloads/ exports by default: a Load, a Measurement or a Study.
import type { OriginHandler } from "../tests/worker/support/origin.ts";
import type { Weir, WeirOptions } from "../tests/worker/support/weir.ts";

/** `{n}` in any part stands for a number that never repeats. Calls under /_weir/ get the API key. */
export interface LoadRequest {
  method?: string;
  path: string;
  headers?: Record<string, string>;
  /** Text is sent as it is, and anything else as JSON. */
  body?: unknown;
}

/** Steady load on Weir and, in turn, on a baseline Worker. */
export interface Load {
  title: string;
  config: string;
  /** A Worker in baselines/, by its file name without ".ts". */
  baseline?: string;
  /** Weir wraps the baseline Worker, which then finds `env.WEIR`. */
  app?: boolean;
  /** 64 by default. */
  connections?: number;
  redisDelayMs?: number;
  origin?: OriginHandler;
  /** Sent round and round. `log` is the access log named on the command line, if any. */
  requests(options: { log?: string }): LoadRequest[] | Promise<LoadRequest[]>;
}

export type Figures = Record<string, number | string>;

/** Work that is not steady load, and measures itself. */
export interface Measurement {
  title: string;
  measure(options: {
    /** Starts a Weir that is stopped afterwards. */
    start(options: WeirOptions): Promise<Weir>;
    /** Asks for a small size. */
    quick: boolean;
  }): Promise<Figures>;
}

/** Rows of cells, of which the first is the heading. */
export type Table = string[][];

/** Work that starts its own stacks, on any core, and reports in tables of its own. */
export interface Study {
  title: string;
  study(options: { log?: string; seed: number; rows?: string[]; quick: boolean; baseline: boolean }): Promise<Table[]>;
}
