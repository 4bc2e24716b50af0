"use strict";
// The server renders every part, with users' text escaped. This fetches the parts that the address
// asks for, and merges them into the page. The address's fragment holds all that the user chose.
const PAGE = 100;
const NO_ANSWER = "pilotage web does not answer, so this page is out of date. Still trying.";
const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const dialog = document.querySelector("dialog");

// --- The address

const chosen = (name) => new URLSearchParams(location.hash.slice(1)).get(name) ?? "";

function go(changes, replace = false) {
  const view = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value) view.set(name, value);
    else view.delete(name);
  }
  if (`${view}` === location.hash.slice(1)) return;
  history[replace ? "replaceState" : "pushState"](null, "", `#${view}`);
  follow();
}

let listed = null;

function follow() {
  if (byId("search").value !== chosen("search")) byId("search").value = chosen("search");
  byId("state").value = chosen("state");
  (byId(`zoom${chosen("zoom")}`) ?? byId("zoom1")).checked = true;
  const list = JSON.stringify(["search", "state", "rows"].map(chosen));
  if (list !== listed) attempt("jobs", () => findJobs(true));
  listed = list;
  document.querySelector("main").inert = Boolean(chosen("job"));
  if (chosen("job")) dialog.show();
  else dialog.close();
  attempt("job", showJob);
}

// --- Merging, which keeps the selection, the focus and what is scrolled

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function merge(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else if (getSelection().isCollapsed || !getSelection().containsNode(old, true)) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  mergeChildren(old, fresh);
}

function mergeChildren(old, fresh) {
  const unmatched = new Map();
  for (const node of [...old.childNodes].reverse()) {
    if (!unmatched.has(kindOf(node))) unmatched.set(kindOf(node), []);
    unmatched.get(kindOf(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [unmatched.get(kindOf(node))?.pop(), node]);
  // What is left over goes first, since moving a node past it would take the node's focus away.
  for (const nodes of unmatched.values()) nodes.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) merge(kept, node);
  }
}

function place(id, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const logs = () => [...byId(id).querySelectorAll(".log")];
  const scrolledUp = logs().filter((log) => log.scrollTop + log.clientHeight < log.scrollHeight - 4);
  mergeChildren(byId(id), template.content);
  for (const log of logs()) if (!scrolledUp.includes(log)) log.scrollTop = log.scrollHeight;
}

// --- Fetching

async function part(name, query = {}) {
  const response = await fetch(`part/${name}?${new URLSearchParams({ ...query, token })}`);
  const html = await response.text();
  if (!response.ok) throw new Error(html);
  return { html, next: response.headers.get("X-Next") };
}

const troubles = new Map(); // By part, so that one part's success hides no other's failure.

function warn(name, text) {
  if (text) troubles.set(name, text);
  else troubles.delete(name);
  const [shown = ""] = troubles.values();
  if (byId("trouble").textContent !== shown) byId("trouble").textContent = shown;
  byId("trouble").hidden = !shown;
}

async function attempt(name, work) {
  // A broken tunnel gives no error, only silence.
  const silence = name === "overview" && setTimeout(() => warn(name, NO_ANSWER), 10000);
  try {
    await work();
    warn(name, "");
  } catch (error) {
    warn(name, error instanceof TypeError ? NO_ANSWER : error.message);
  }
  clearTimeout(silence);
}

// The pause grows with the cost of an answer, so that a huge run is never kept busy by its page.
async function repeat(name, pause, work = async () => place(name, (await part(name)).html)) {
  for (;;) {
    const began = performance.now();
    if (!document.hidden || name === "overview") await attempt(name, work);
    const wait = Math.max(document.hidden ? 10000 : pause, 5 * (performance.now() - began));
    await new Promise((resolve) => setTimeout(resolve, Math.min(wait, 30000)));
  }
}

async function showOverview() {
  place("overview", (await part("overview")).html);
  document.title = document.querySelector("[data-title]").dataset.title;
}

let search = 0;
let searching = false;

async function findJobs(showProgress) {
  const mine = ++search;
  const query = { search: chosen("search").trim(), state: chosen("state") };
  let [rows, count, after] = ["", 0, "0"];
  searching = true;
  try {
    while (after && count < (Number(chosen("rows")) || PAGE)) {
      const { html, next } = await part("jobs", { ...query, after });
      if (mine !== search) return;
      [rows, after] = [rows + html, next];
      count += html.split("</tr>").length - 1;
      if (!showProgress) continue;
      place("jobs", rows);
      byId("found").textContent = "Searching. ";
    }
  } finally {
    if (mine === search) searching = false;
  }
  place("jobs", rows);
  place("found", count ? `${count} shown. ` : "No job matches. ");
  byId("more").hidden = !after;
}

async function showJob() {
  const [id, attempt] = [chosen("job"), chosen("attempt")];
  const html = id && (await part("job", { id, attempt })).html;
  if (id === chosen("job") && attempt === chosen("attempt")) place("job", html);
}

// --- What the user does

let typing;
let typed = false; // One search is one step of the history, however many keys it takes.

// Not at each key, since the server would work through all the outdated searches first.
byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    go({ search: byId("search").value, rows: "" }, typed);
    typed = document.activeElement === byId("search");
  }, 150);
});
byId("search").addEventListener("blur", () => (typed = false));
byId("state").addEventListener("change", () => go({ state: byId("state").value, rows: "" }));
byId("more").addEventListener("click", () => go({ rows: (Number(chosen("rows")) || PAGE) + PAGE }));
byId("close").addEventListener("click", () => go({ job: "", attempt: "" }));
addEventListener("keydown", (event) => event.key === "Escape" && go({ job: "", attempt: "" }));
addEventListener("change", ({ target }) => target.name === "zoom" && go({ zoom: target.id.slice(4) }));
addEventListener("popstate", () => {
  typed = false;
  follow();
});
addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='#'], [data-job]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { job } = target.dataset;
  const view = job ? { job } : Object.fromEntries(new URLSearchParams(target.hash.slice(1)));
  go({ attempt: "", ...view });
  if (view.search) byId("search").scrollIntoView({ block: "center" });
});

follow();
repeat("overview", 1000, showOverview);
repeat("jobs", 2000, async () => searching || findJobs(false));
repeat("job", 1000, showJob);
repeat("timeline", 2000);
repeat("nodes", 2000);
