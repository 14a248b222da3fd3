// A small blog that knows nothing of limits, caches or counts, for Weir to stand in front of.
import { readFileSync } from "node:fs";
import { packaged } from "../lib/paths.ts";
import { type Listening, listen } from "./http.ts";

export const DEMO_POST = "weirs";

const POSTS = new Map([
  [DEMO_POST, "A weir holds a river at a steady level, and lets the rest pass over its crest."],
  ["sluices", "A sluice is a gate that slides in grooves, and lets through only as much as it is told to."],
  ["mill-ponds", "A mill pond stores the night's water, so that the wheel can turn all day."],
  ["gauges", "A gauge measures the depth above the crest, from which the flow can be worked out."],
]);

function badge(id: string): string {
  return `<img src="/_weir/v1/counters/views/badge.svg?key=${id}&amp;label=views" alt="Views of ${id}">`;
}

const HOME = `<h1>River works</h1>
<p>This site stands behind Weir, and has no code of its own to limit, cache or count.</p>
<h2>Posts</h2>
<ul>${[...POSTS.keys()].map((id) => `<li><a href="/posts/${id}">${id}</a> <small data-views="${id}"></small>`).join("")}</ul>
<h2>Most read</h2>
<ol id="ranking"></ol>
<p><small id="built"></small></p>
<h2>A badge</h2>
<p>Views of "${DEMO_POST}": ${badge(DEMO_POST)}</p>
<h2>A limit</h2>
<p><button id="login">Try to log in</button> Press it several times.</p>
<pre id="attempts" aria-live="polite"></pre>`;

function post(id: string): string {
  return `<h1>${id}</h1>
<p>${POSTS.get(id)}</p>
<p data-views="${id}"></p>
<p><small>The origin made this page at ${new Date().toISOString()}. Reload: while that stays the same, the cache is answering.</small></p>
<p><a href="/">All posts</a></p>`;
}

export function startDemo(): Promise<Listening> {
  const asset = (name: string) => readFileSync(packaged("npm/local/demo", name), "utf8");
  const [layout, script] = [asset("layout.html"), asset("page.js")];
  return listen((request, response) => {
    const send = (status: number, type: string, body: string) =>
      response.writeHead(status, { "content-type": `${type}; charset=utf-8` }).end(body);
    const page = (status: number, content: string) => send(status, "text/html", layout.replace("{content}", content));
    const [path = ""] = (request.url ?? "").split("?");
    const id = path.replace("/posts/", "");
    if (path === "/") page(200, HOME);
    else if (path === "/page.js") send(200, "text/javascript", script);
    else if (path === "/login") send(200, "text/plain", "The origin saw this attempt.\n");
    else if (POSTS.has(id)) page(200, post(id));
    else page(404, '<h1>Not found</h1><p><a href="/">All posts</a></p>');
  });
}
