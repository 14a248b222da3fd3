// The origin of a simulation. It learns what to answer from the step being played, because a request header
// of our own would change how Weir caches the page.

/** Marks the origin's responses, and survives in a cached copy. */
export const ORIGIN_MARK = "x-replay-origin";
const ETAG = '"replay"';

/** The headers with which a visitor would have got this status. */
export function conditionsFor(status: number): Record<string, string> {
  if (status === 304) return { "if-none-match": ETAG };
  return status === 206 ? { range: "bytes=0-0" } : {};
}

function pageAt(url: string, pages: string[]): string {
  const sum = [...url].reduce((total, character) => total + character.charCodeAt(0), 0);
  return `<!-- ${url} -->${pages[sum % pages.length] ?? ""}`;
}

export function answerAsOrigin({ url, headers }: Request, wanted: number, pages: string[]): Response {
  // A cache may ask for the whole page where the visitor asked for less.
  const whole = (wanted === 304 && !headers.has("if-none-match")) || (wanted === 206 && !headers.has("range"));
  const status = whole ? 200 : wanted;
  return new Response([204, 205, 304].includes(status) ? null : pageAt(url, pages), {
    status,
    headers: {
      [ORIGIN_MARK]: "1",
      etag: ETAG,
      "content-type": "text/html",
      ...(status === 206 && { "content-range": "bytes 0-0/2" }),
    },
  });
}
