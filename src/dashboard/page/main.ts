// Asks for the admin key, then shows the tab that the URL's fragment names.
import { api, type Reply, useKey } from "./lib/api.ts";
import { CHANGED, failure } from "./lib/card.ts";
import { box, button, el, field, form, textInput } from "./lib/dom.ts";
import { hint } from "./lib/parts.ts";
import { createViews } from "./views.ts";

function showDashboard(status: Reply<"getStatus">): void {
  const tabs = Object.entries(createViews(status)).map(([name, view]) => ({
    link: el("a", { href: `#${name.toLowerCase()}` }, name),
    view,
  }));
  const current = () => tabs.find(({ link }) => link.hash === location.hash) ?? tabs[0];
  const reload = () => current()?.view.load();
  function open(): void {
    for (const tab of tabs) {
      tab.view.element.hidden = tab !== current();
      tab.link.ariaCurrent = tab === current() ? "page" : null;
    }
    reload();
  }

  const brand = el("h1", {}, "Weir", el("small", {}, `${location.host} · ${status.version}`));
  const nav = el("nav", {}, ...tabs.map(({ link }) => link));
  document.body.replaceChildren(
    el("header", { className: "top" }, box("", brand, nav, button("Refresh", reload))),
    el("main", {}, ...tabs.map(({ view }) => view.element)),
  );
  addEventListener("hashchange", open);
  addEventListener(CHANGED, reload);
  open();
}

function showSignIn(): void {
  const key = textInput({ type: "password", required: true });
  const submit = el("button", { className: "primary" }, "Open");
  const outcome = el("div", { className: "outcome", role: "alert" });
  async function signIn(): Promise<void> {
    submit.disabled = true;
    outcome.replaceChildren();
    try {
      useKey(key.value.trim());
      showDashboard(await api<"getStatus">("GET", "/status"));
    } catch (error) {
      outcome.replaceChildren(failure(error));
      submit.disabled = false;
    }
  }
  const note = hint("This is the secret WEIR_ADMIN_KEY. The page keeps it in memory only, so a reload asks again.");
  const content = form(signIn, el("h1", {}, "Weir"), field("Admin key", key), submit, outcome, note);
  content.className = "card stacked sign-in";
  document.body.replaceChildren(el("main", {}, content));
  key.focus();
}

showSignIn();
