const LOGGED_EVERY_MS = 5000;

export const count = (value: number): string => value.toLocaleString("en");

/** A line on standard error that a terminal redraws. A file gets it every few seconds. */
export class Progress {
  #shownAt = performance.now();

  show(line: string): void {
    if (process.stderr.isTTY) process.stderr.write(`\r${line}\x1b[K`);
    else if (performance.now() - this.#shownAt >= LOGGED_EVERY_MS) this.end(line);
  }

  end(line: string): void {
    console.error(process.stderr.isTTY ? `\r${line}\x1b[K` : line);
    this.#shownAt = performance.now();
  }
}
