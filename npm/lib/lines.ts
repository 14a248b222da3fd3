import { Failure } from "./failure.ts";

const LONGEST_LINE = 2 ** 20;

/** The lines of a file's text. Node's readline would also end a line at U+2028, which a JSON string may hold. */
export async function* splitLines(text: AsyncIterable<string>, path: string): AsyncGenerator<string> {
  let rest = "";
  for await (const chunk of text) {
    // A final CR waits for the next chunk, which may start with its LF.
    const lines = (rest + chunk).split(/\r\n|\n|\r(?!$)/);
    rest = lines.pop() ?? "";
    yield* lines;
    if (rest.length > LONGEST_LINE)
      throw new Failure(`${path} has a line of over 1 MB: put each record on its own line`);
  }
  yield rest;
}
