// What a Simulation and the Worker that plays it say to each other.

export interface Call {
  url: string;
  method?: string;
  headers?: Record<string, string>;
  body?: string;
}

export interface Step {
  /** When it starts. By default, as soon as the step before has its response. */
  time?: number;
  /** A request, or a run of the cron trigger, which always gets an isolate of its own. */
  call: Call | "cron";
  /** Moves this request, and those after it, to a new isolate. */
  freshIsolate?: boolean;
  /** What the origin answers if it is asked; 200 by default. */
  originStatus?: number;
  wantsBody?: boolean;
}

export interface Outcome {
  /** For cron, 200 or 500. */
  status: number;
  /** False if the Worker made the response itself, as it does a refusal. */
  fromOrigin?: boolean;
  cacheStatus?: string;
  degraded?: boolean;
  body?: string;
}

export interface Batch {
  start: number;
  steps: Step[];
  redisDelayMs: number;
  /** The origin picks one of these bodies by URL. */
  pages: string[];
}

/** Use of everything but Redis, which keeps its own bill. */
export interface Meter {
  originRequests: number;
  rowsRead: number;
  rowsWritten: number;
}

export interface BatchResult extends Meter {
  outcomes: Outcome[];
  end: number;
}
