export const STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/** A signal would otherwise end the process without its `exit` listeners, which stop its servers. */
export function exitOnSignal(): void {
  for (const signal of STOP_SIGNALS) process.on(signal, () => process.exit(0));
}
