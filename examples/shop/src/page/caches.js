// The table of caches. Rows are kept between polls, so that no button is replaced under a click.

import { byId, bytes, duration, fromTemplate, number, percent, report, setText } from "./text.js";
import { asAdmin } from "./token.js";
import { warn } from "./warning.js";

const MESSAGE_MS = 8_000;
const ONLY_COPY = "Sessions live only in this cache.";
const CLEAR_WARNING = `${ONLY_COPY} Clearing it signs everyone out.`;
const OFF_WARNING = `${ONLY_COPY} Switching it off signs everyone out of this process, and nobody can log in there until it is on again.`;
const rows = new Map();

function addRow({ name, holds_sessions: holdsSessions }) {
  const row = fromTemplate("cache").firstElementChild;
  const [clear, toggle, output] = [".clear", ".switch", "output"].map((it) => row.querySelector(it));
  const path = `/caches/${encodeURIComponent(name)}`;
  let timer;
  const act = async (button, warning, action, options, done) => {
    if (warning && !(await warn(warning, button.textContent))) return;
    await report(output, button, () => asAdmin(`${path}/${action}`, options).then(() => done));
    clearTimeout(timer);
    timer = setTimeout(() => setText(output, ""), MESSAGE_MS);
  };
  row.dataset.name = name;
  setText(row.querySelector(".name"), name);
  clear.ariaLabel = `Clear ${name}`;
  // The second click of a double one would switch the cache back.
  clear.onclick = (event) => {
    if (event.detail <= 1) act(clear, holdsSessions && CLEAR_WARNING, "clear", { method: "POST" }, "Cleared.");
  };
  toggle.onclick = (event) => {
    const body = toggle.value === "on";
    if (event.detail <= 1) act(toggle, holdsSessions && !body && OFF_WARNING, "enabled", { method: "PUT", body }, "");
  };
  rows.set(name, row);
  return row;
}

function stateOf(cache) {
  if (!cache.enabled) return cache.holds_sessions ? "Off: nobody can log in" : "Off: every call loads";
  return cache.is_breaker_open ? "Its breaker is open" : "";
}

function fill(row, cache) {
  const policy = [cache.strategy, `ttl ${duration(cache.ttl_seconds * 1_000)}`, ...cache.defences];
  const ratio = cache.hits + cache.misses ? percent(cache.hit_ratio) : "–";
  const counts = [number(cache.hits), number(cache.misses), ratio, number(cache.loads), number(cache.entries)];
  counts.push(bytes(cache.bytes), number(cache.audited), number(cache.audit_mismatches));
  setText(row.querySelector(".state"), stateOf(cache));
  setText(row.querySelector(".policy"), (cache.is_for_drills ? "For the drills: " : "") + policy.join(", "));
  row.querySelectorAll("[data-label]").forEach((cell, index) => setText(cell, counts[index]));
  row.querySelector("[data-label=Mismatches]").classList.toggle("alarm", cache.audit_mismatches > 0);
  const toggle = row.querySelector(".switch");
  toggle.value = cache.enabled ? "off" : "on";
  toggle.ariaLabel = `Switch ${toggle.value} ${cache.name}`;
  setText(toggle, `Switch ${toggle.value}`);
}

export function drawCaches(caches) {
  for (const [name, row] of rows) {
    if (caches.some((cache) => cache.name === name)) continue;
    row.remove();
    rows.delete(name);
  }
  const body = byId("caches");
  caches.toSorted((a, b) => a.is_for_drills - b.is_for_drills).forEach((cache, place) => {
    if (!rows.has(cache.name)) body.insertBefore(addRow(cache), body.rows[place] ?? null);
    fill(rows.get(cache.name), cache);
  });
}
