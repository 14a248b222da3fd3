// Fills the demo's pages from what Weir serves with no key.
async function read(url) {
  const response = await fetch(url, { cache: "no-store" });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return response.json();
}

const views = (count) => `${count} ${count === 1 ? "view" : "views"}`;

async function showViews() {
  const places = [...document.querySelectorAll("[data-views]")];
  if (places.length === 0) return;
  const query = new URLSearchParams(places.map((place) => ["key", place.dataset.views]));
  const { values } = await read(`/_weir/v1/counters/views?${query}`);
  for (const place of places) place.textContent = views(values[place.dataset.views]);
}

async function showRanking(list) {
  const { items, built_at } = await read("/popular.json");
  const row = ({ key, score }) =>
    Object.assign(document.createElement("li"), { textContent: `${key}: ${views(score)}` });
  list.replaceChildren(...items.map(row));
  const built = built_at ? `last at ${new Date(built_at).toLocaleTimeString()}` : "and has not yet";
  document.querySelector("#built").textContent = `Cron builds this ranking, ${built}.`;
}

function refresh() {
  const list = document.querySelector("#ranking");
  showViews();
  if (list) showRanking(list);
}

document.querySelector("#login")?.addEventListener("click", async () => {
  const { status, headers } = await fetch("/login", { method: "POST" });
  const outcome = status === 429 ? `refused, retry in ${headers.get("retry-after")} s` : "allowed";
  document.querySelector("#attempts").prepend(`${status} ${outcome}   RateLimit: ${headers.get("ratelimit")}\n`);
});

refresh();
// A view is counted just after its page is sent, and cron ranks it some seconds later.
for (const seconds of [2, 12, 25]) setTimeout(refresh, seconds * 1000);
