/** A problem that the user can fix: shown as a message, with no stack. */
export class Failure extends Error {}

/** Ends the process on an error. Those that Node gives a code (a missing file, a wrong option) explain themselves. */
export function exitWith(error: Error): never {
  console.error(error instanceof Failure || "code" in error ? `error: ${error.message}` : error);
  process.exit(1);
}

export function wholeNumber(option: string, text: string, least: number, most: number): number {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new Failure(`--${option} must be a whole number from ${least} to ${most}, not "${text}"`);
}
