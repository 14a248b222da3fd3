/** A call that Weir refused or did not answer. */
export class WeirError extends Error {
  name = "WeirError";

  /**
   * @param {string} message
   * @param {{ status?: number, field?: string, cause?: unknown }} details
   */
  constructor(message, { status = 0, field, ...options }) {
    super(message, options);
    /** The HTTP status, or 0 if no reply came. */
    this.status = status;
    /** The part of the input that is at fault, if one is. */
    this.field = field;
  }
}

/**
 * Whether an error is an outage, which may pass, and not a fault in the call.
 * @param {unknown} error
 */
export function isOutage(error) {
  return error instanceof WeirError && (error.status === 0 || error.status > 501);
}

/**
 * Whether a loop should wait and go on. A 500 is what a call gets when its isolate crashes.
 * @param {unknown} error
 */
export function mayPass(error) {
  return isOutage(error) || (error instanceof WeirError && error.status === 500);
}
