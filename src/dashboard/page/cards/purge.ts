import { api } from "../lib/api.ts";
import { Card } from "../lib/card.ts";
import { ask } from "../lib/dialog.ts";
import { box, type Child, el, field, form, select, userText } from "../lib/dom.ts";

const KINDS = {
  paths: { label: "Paths", example: "/posts/1\n/about", target: "the pages at" },
  tags: { label: "Tags", example: "post:1", target: "everything tagged" },
  keys: { label: "Keys or URLs", example: "user:42", target: "the entries for" },
};

export function purgeCard() {
  let cache = "";
  const by = select(Object.entries(KINDS).map(([kind, { label }]) => [kind, label]));
  const kind = () => by.value as keyof typeof KINDS;
  const lines = el("textarea", { rows: 3, required: true, spellcheck: false, placeholder: KINDS.paths.example });

  async function purge(request: object, ...target: Child[]): Promise<Child[]> {
    const name = cache;
    const { published } = await api<"purge">("POST", `/caches/${name}/purge`, request);
    return ["Purged ", ...target, ` from cache ${name}.`, !published && " The purges topic may not have been told."];
  }

  async function purgeListed(): Promise<Child[]> {
    const items = lines.value.split("\n").flatMap((line) => line.trim() || []);
    if (items.length === 0) throw new Error("Type what to purge, one to a line.");
    const shown = items.flatMap((item, index) => [index > 0 ? " and " : " ", userText(item)]);
    return purge({ [kind()]: items }, KINDS[kind()].target, ...shown).catch((error: Error) => {
      // The API names a bad item by its place, as in "paths[0]: ".
      const toItem = (_: string, index: string) => `Nothing was purged. “${items[Number(index)]}” `;
      throw new Error(error.message.replace(/^\w+\[(\d+)\]:? /, toItem));
    });
  }

  async function purgeAll(): Promise<Child[] | undefined> {
    const warning = el("p", {}, "Requests go to the origin until the cache has filled again.");
    if (!(await ask([`Purge everything from cache ${cache}?`], "Purge everything", warning))) return;
    return purge({ all: true }, "everything");
  }

  const controls = form(() => card.act(purgeListed), field("Purge by", by), field("One to a line", lines));
  const card: Card = new Card("Purge", controls);
  const submit = el("button", { className: "primary" }, "Purge");
  controls.append(box("actions", submit, card.button("Purge everything", purgeAll, "danger")));
  controls.className = "stacked";
  controls.oninput = () => {
    lines.placeholder = KINDS[kind()].example;
    card.clear();
  };

  function show(name: string): void {
    cache = name;
    card.about(`Cache “${name}”`);
  }
  return { element: card.element, show };
}
