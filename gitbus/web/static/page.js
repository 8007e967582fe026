// The server draws everything. This fetches the page again when the bus changes, and patches what differs.
"use strict";

const BUSY_GAP_MS = 400;
const RETRY_MS = 2000;
const HIDDEN_GAP_MS = 15000;
const SETTLE_MS = 800;
const AGES_MS = 30000; // "5 min ago", and what counts as stuck, change with no help from the bus

const byId = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
let drawnAt = Date.now();
let lastAsked = 0;

class Failure extends Error {}

async function request(url, options = {}) {
  let response, text;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(options.method ? 90000 : 20000) });
    text = await response.text();
  } catch (error) {
    throw new Failure(error.name === "TimeoutError"
      ? "No answer from the server or the committer."
      : "Lost the server. Is gitbus web still running?");
  }
  const type = response.headers.get("content-type") ?? "";
  if (type.startsWith("text/plain")) throw new Failure(text);
  const content = type.startsWith("text/html") ? new DOMParser().parseFromString(text, "text/html") : JSON.parse(text);
  const reason = content.error?.message ?? content.getElementById?.("error")?.textContent;
  if (response.status === 503) throw new Failure(`Lost the committer. ${reason}`);
  if (content.error) throw new Failure(reason);
  return content;
}

// Patching

const hasDraft = (node) => [...(node.querySelectorAll?.("textarea") ?? [])].some((area) => area.value);
const kind = (node) => `${node.nodeName} ${node.id || node.dataset?.action || ""}`;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("textarea, select, #search")) return; // these are the reader's
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, kind);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(kind(child))?.shift(), child]);
  for (const gone of [...spare.values()].flat()) {
    hasDraft(gone) ? keepForDraft(gone) : gone.remove();
  }
  // Moving an element would cost it its focus and selection, so text and new elements go around those that stay.
  const wanted = new Set(pairs.map(([kept]) => kept));
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    while (place && (!wanted.has(place) || (kept?.tagName && !place.tagName))) place = place.nextSibling;
    if (kept) patch(kept, child);
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

function keepForDraft(element) {
  for (const count of element.querySelectorAll(":scope > :is(.heading, .pager)")) count.remove();
  for (const card of [element, ...element.querySelectorAll(".card")].filter((found) => found.matches(".card"))) {
    hasDraft(card) ? card.classList.add("outdated") : card.remove();
  }
}

function keepingPlace(change) {
  const focused = document.activeElement;
  const onScreen = (element) => {
    const box = element.getBoundingClientRect();
    return box.bottom > 0 && box.top < innerHeight;
  };
  const candidates = [...(focused.matches("textarea") ? [focused] : []), ...document.querySelectorAll("[data-stop]")];
  const anchors = scrollY ? candidates.filter(onScreen).map((e) => [e, e.getBoundingClientRect().top]) : [];
  change();
  if (document.activeElement !== focused) (focused.isConnected ? focused : byId("main")).focus({ preventScroll: true });
  // A row that has jumped to the top of its list must not take the reader with it, so the least shift wins.
  const shifts = anchors.filter(([e]) => e.isConnected).map(([e, top]) => e.getBoundingClientRect().top - top);
  const typing = anchors[0]?.[0] === focused;
  scrollBy(0, (typing ? shifts[0] : shifts.sort((a, b) => Math.abs(a) - Math.abs(b))[0]) ?? 0);
}

// A click that was meant for one message must not release or dismiss another that has just taken its place.
function guardingButtons(change) {
  const places = () => new Map([...document.querySelectorAll(":is(.act-release, .act-read) button")].map(
    (button) => [button, `${Math.round(button.getBoundingClientRect().top)} ${button.form.elements[0].value}`]));
  const before = places();
  change();
  for (const [button, place] of places()) {
    if (place === before.get(button) || button === document.activeElement) continue;
    button.disabled = true;
    setTimeout(() => (button.disabled = false), SETTLE_MS);
  }
}

async function redraw() {
  const asked = ++lastAsked;
  const fresh = await request(location.href);
  if (asked !== lastAsked) return;
  guardingButtons(() => keepingPlace(() => {
    patch(byId("page"), fresh.getElementById("page"));
    restoreDrafts();
  }));
  document.title = fresh.title;
  drawnAt = Date.now();
}

function pause(ms) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, ms);
  });
}

async function follow() {
  for (;;) {
    let gap = 0;
    try {
      const after = byId("lost").textContent ? "" : byId("page").dataset.revision;
      const { revision } = await request(`/changes?${new URLSearchParams({ after, token })}`);
      if (revision !== after || Date.now() - drawnAt > AGES_MS) {
        const started = performance.now();
        await redraw();
        gap = Math.max(BUSY_GAP_MS, 4 * (performance.now() - started)); // leave the committer to the mail
      }
      byId("lost").textContent = "";
    } catch (error) {
      const text = `${error.message.trim()}\nWhat you see may be out of date.`;
      if (byId("lost").textContent !== text) byId("lost").textContent = text;
      gap = RETRY_MS;
    }
    await pause(document.hidden ? HIDDEN_GAP_MS : gap);
  }
}

// Drafts. Each has a key, so that sending it twice stores it once.

function restoreDrafts() {
  for (const area of document.querySelectorAll("textarea")) {
    const draft = !area.draftKey && JSON.parse(sessionStorage.getItem(area.id));
    if (!draft) continue;
    [area.value, area.form.elements.act.value, area.draftKey] = draft;
    area.closest("details").open = true;
  }
}

document.addEventListener("input", ({ target }) => {
  const area = target.form?.elements.body;
  if (!area) return;
  area.draftKey = crypto.randomUUID();
  if (area.value) sessionStorage.setItem(area.id, JSON.stringify([area.value, area.form.elements.act.value, area.draftKey]));
  else sessionStorage.removeItem(area.id);
});

// Actions

function toast(text, failed) {
  const box = byId("toast");
  box.textContent = text;
  box.className = failed ? "failed" : "";
  clearTimeout(box.timer);
  box.timer = setTimeout(() => (box.textContent = ""), failed ? 20000 : 5000);
}

function closeComposer(area) {
  const composer = area.closest("details");
  composer.open = false;
  composer.querySelector("summary").focus();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.action) return;
  event.preventDefault();
  if (form.sending) return;
  form.sending = true;
  const area = form.elements.body;
  const fields = Object.fromEntries(new FormData(form));
  if (area) fields.key = area.draftKey ??= crypto.randomUUID();
  try {
    const headers = { "Content-Type": "application/json" };
    toast((await request(form.dataset.action, { method: "POST", headers, body: JSON.stringify(fields) })).done);
    if (area && area.draftKey === fields.key) {
      form.reset();
      sessionStorage.removeItem(area.id);
      closeComposer(area);
    }
    await redraw().catch(() => {}); // `follow` reports it
  } catch (error) {
    toast(area ? `${error.message.trim()}\nYour text is kept, and sending it again is safe.` : error.message, true);
  } finally {
    form.sending = false;
  }
});

// Keys

document.addEventListener("click", (event) => {
  const composer = event.target.closest(".composer > summary")?.parentElement;
  if (!composer || composer.open) return;
  event.preventDefault();
  composer.open = true;
  composer.querySelector("textarea").focus();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.matches("textarea") && key === "Enter" && (event.ctrlKey || event.metaKey)) target.form.requestSubmit();
  if (target.matches("textarea") && key === "Escape") closeComposer(target);
  if (target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const stop = target.closest("[data-stop]");
  if (key === "/") {
    byId("search").select();
    byId("search").focus();
  } else if (key === "j" || key === "k") {
    const stops = [...document.querySelectorAll("[data-stop]")];
    stops[stop ? stops.indexOf(stop) + (key === "j" ? 1 : -1) : 0]?.focus();
  } else if (key === "r") {
    const area = (stop ?? byId("new"))?.querySelector("textarea");
    if (area) area.closest("details").open = true;
    area?.focus();
  } else {
    return;
  }
  event.preventDefault();
});

restoreDrafts();
follow();
