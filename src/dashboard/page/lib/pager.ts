import { box, button, type Child, el } from "./dom.ts";

/** Remembers the way through a list that the API gives a page at a time. */
export class Pager {
  readonly #cursors: string[] = [];
  #list = "";

  /** Reads the current page of a list. A page that has become empty gives way to the one before it. */
  async read<Page>(
    list: string,
    read: (after?: string) => Promise<Page>,
    isEmpty: (page: Page) => boolean,
  ): Promise<Page> {
    if (list !== this.#list) this.#cursors.length = 0;
    this.#list = list;
    const after = this.#cursors.at(-1);
    const page = await read(after);
    if (after === undefined || after !== this.#cursors.at(-1) || !isEmpty(page)) return page;
    this.#cursors.pop();
    return this.read(list, read, isEmpty);
  }

  controls(next: string | null | undefined, reload: () => unknown): Child {
    const depth = this.#cursors.length;
    if (depth === 0 && !next) return false;
    const turn = (label: string, cursors: string[] | false) => {
      const onclick = () => {
        this.#cursors.splice(0, Infinity, ...(cursors || []));
        reload();
      };
      return Object.assign(button(label, onclick), { disabled: !cursors });
    };
    return box(
      "pager",
      turn("Previous", depth > 0 && this.#cursors.slice(0, -1)),
      el("span", {}, `Page ${depth + 1}`),
      turn("Next", !!next && [...this.#cursors, next]),
    );
  }
}
