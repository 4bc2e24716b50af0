"use strict";
// The server renders every part, with users' text escaped. This only fetches and places them.
const PAGE = 100;
const token = new URLSearchParams(location.search).get("token");
const byId = (id) => document.getElementById(id);
const dialog = document.querySelector("dialog");
const placed = new WeakMap();

async function part(name, query = {}) {
  const response = await fetch(`part/${name}?${new URLSearchParams({ ...query, token })}`);
  const html = await response.text();
  if (!response.ok) throw new Error(html);
  return { html, next: response.headers.get("X-Next") };
}

function place(element, html) {
  if (placed.get(element) === html) return; // Keeps a selection, or a scrolled log, as it is.
  placed.set(element, html);
  element.innerHTML = html;
}

async function attempt(work) {
  try {
    await work();
    byId("trouble").textContent = "";
  } catch (error) {
    byId("trouble").textContent =
      error instanceof TypeError ? "pilotage web does not answer. Still trying." : error.message;
  }
}

// The pause grows with the cost of an answer, so that a huge run is never kept busy by its page.
async function repeat(work, pause) {
  for (;;) {
    const began = performance.now();
    if (!document.hidden) await attempt(work);
    const wait = Math.max(pause, 10 * (performance.now() - began));
    await new Promise((resolve) => setTimeout(resolve, Math.min(wait, 30000)));
  }
}

let search = 0;
let searching = false;
let wanted = PAGE;

async function findJobs(showProgress) {
  const mine = ++search;
  const query = { search: byId("search").value.trim(), state: byId("state").value };
  let [rows, count, after] = ["", 0, "0"];
  searching = true;
  try {
    while (after && count < wanted) {
      const { html, next } = await part("jobs", { ...query, after });
      if (mine !== search) return;
      [rows, after] = [rows + html, next];
      count += html.split("<tr>").length - 1;
      if (!showProgress) continue;
      place(byId("jobs"), rows);
      byId("found").textContent = "Searching. ";
    }
  } finally {
    if (mine === search) searching = false;
  }
  place(byId("jobs"), rows);
  byId("found").textContent = count ? `${count} shown. ` : "No job matches. ";
  byId("more").hidden = !after;
}

function findAnew(count) {
  wanted = count;
  attempt(() => findJobs(true));
}

let shownJob = null;

async function showJob() {
  const id = shownJob;
  if (id === null) return;
  const { html } = await part("job", { id });
  if (id !== shownJob) return;
  place(dialog, `<form method="dialog"><button>Close</button></form>${html}`);
  if (!dialog.open) dialog.showModal();
}

let typing;

// Not at each key, since the server would work through all the outdated searches first.
byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => findAnew(PAGE), 150);
});
byId("state").addEventListener("change", () => findAnew(PAGE));
byId("more").addEventListener("click", () => findAnew(wanted + PAGE));
dialog.addEventListener("close", () => (shownJob = null));
document.addEventListener("click", (event) => {
  const id = event.target.closest("[data-job]")?.dataset.job;
  if (!id) return;
  shownJob = id;
  attempt(showJob);
});

repeat(async () => place(byId("overview"), (await part("overview")).html), 1000);
repeat(async () => place(byId("timeline"), (await part("timeline")).html), 2000);
repeat(async () => searching || findJobs(false), 2000);
repeat(showJob, 1000);
