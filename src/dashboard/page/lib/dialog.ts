import { box, button, type Child, el, form } from "./dom.ts";

/** Asks before an action, and gives whether the operator confirmed it. */
export function ask(title: Child[], confirmLabel: string, ...content: Child[]): Promise<boolean> {
  const heading = el("h2", {}, ...title);
  const dialog = el("dialog", { ariaLabel: heading.textContent });
  const cancel = button("Cancel", () => dialog.close());
  const buttons = box("actions", cancel, el("button", { className: "primary" }, confirmLabel));
  dialog.append(form(() => dialog.close("confirmed"), heading, ...content, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "confirmed");
    };
  });
}
