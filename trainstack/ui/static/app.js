// Shows the view that the address names, and keeps it up to date.
import { h, show } from "./dom.js";
import { address, ago, empty, ticked } from "./parts.js";
import { run } from "./run.js";
import { ask } from "./server.js";
import { compare, pipeline, runs, sweep } from "./views.js";

const VIEWS = { "": runs, run, sweep, pipeline, compare };
const EVERY = 2000; // milliseconds
const [main, trouble, where] = ["main", "#trouble", "#where"].map((selector) => document.querySelector(selector));
const scrolled = new Map(); // by view, for going back to it
let current, timer;

function routeNow() {
  const [, kind = "", name = "", query = ""] = location.hash.match(/^#\/([a-z]*)\/?([a-z0-9,-]*)[^?]*\??(.*)/) ?? [];
  return { kind: Object.hasOwn(VIEWS, kind) ? kind : "", name, query: Object.fromEntries(new URLSearchParams(query)) };
}

function complain(text) {
  if (trouble.textContent !== text) trouble.textContent = text;
  trouble.hidden = !text;
}

// The slow parts, such as a log that needs a helper pod, hold up nothing else.
async function fill(page, data, route) {
  if (page.filling) return;
  page.filling = true;
  page.trouble = await Promise.resolve(page.view.fill?.(data, route)).then(() => "", (error) => error.message);
  page.filling = false;
}

async function refresh() {
  clearTimeout(timer);
  const [page, route, turn] = [current, routeNow(), ++current.turns];
  const data = await ask(route.kind ? `${route.kind}/${route.name}` : "runs", route.query).catch((error) => error);
  if (page !== current || turn !== page.turns) return;
  timer = setTimeout(() => document.hidden || refresh(), EVERY);
  if (data instanceof Error) {
    const isGone = data.status === 404;
    if (isGone || !page.shown) show(main, [h("h1", {}, isGone ? "Not found" : "Out of reach"), empty(data.message)]);
    complain(page.shown && !isGone ? data.message : "");
    if (isGone) Object.assign(page, { shown: false, view: VIEWS[route.kind]() });
    return;
  }
  where.textContent = [data.stack && `stack ${data.stack}`, data.place].filter(Boolean).join(" · ");
  complain(data.trouble ? `${data.trouble}\nThis is how things stood ${ago(data.seen)}. Trying again.` : page.trouble);
  show(main, page.view.render(data, route));
  if (!page.shown) scrollTo(0, scrolled.get(page.key) ?? 0);
  page.shown = true;
  fill(page, data, route);
}

function navigate() {
  const { kind, name } = routeNow();
  const key = `${kind}/${name}`;
  if (key !== current?.key) {
    if (current) scrolled.set(current.key, scrollY);
    for (const chart of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
    main.replaceChildren(empty("Loading…"));
    if (current) main.focus({ preventScroll: true });
    document.title = name ? `${name} · trainstack` : "trainstack";
    current = { key, view: VIEWS[kind](), turns: 0, trouble: "" };
  }
  refresh();
}

// A field with a name is a part of the address.
main.addEventListener("input", ({ target }) => {
  const { kind, name, query } = routeNow();
  if (target.dataset.tick) ticked[target.checked ? "add" : "delete"](target.dataset.tick);
  else if (target.name) history.replaceState(null, "", address(kind, name, { ...query, [target.name]: target.value }));
  refresh();
});

main.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  await navigator.clipboard.writeText(button.dataset.copy);
  button.classList.add("copied"); // until the next update
});

addEventListener("keydown", (event) => {
  const filter = main.querySelector("input[type=search]");
  if (event.key !== "/" || !filter || event.target === filter) return;
  event.preventDefault();
  filter.focus();
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  current.key = null; // the charts have their colours drawn in
  navigate();
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
history.scrollRestoration = "manual";
navigate();
