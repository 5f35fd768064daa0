// One cache's profile: its hot keys, and the hit ratio that more or less room would give.

import { byId, count, duration, fromTemplate, number, percent, setBar, setText } from "./text.js";
import { asAdmin } from "./token.js";

const POLL_MS = 1_000;
const ROOMS = { 0.5: "Half", 1: "Now", 2: "Twice", 10: "Ten times" };
const ENDINGS = {
  evicted: "evicted",
  over_budget: "evicted for the budget",
  expired: "expired",
  invalidated: "invalidated",
  dependency_changed: "by a change to a dependency",
  replaced: "replaced",
};
const choice = byId("profiled");

// Elements are kept between polls, so that a key can be selected and copied.
function resize(parent, length, make) {
  while (parent.children.length > length) parent.lastElementChild.remove();
  while (parent.children.length < length) parent.append(make());
  return parent.children;
}

function drawHotKeys(keys) {
  const rows = resize(byId("hot-keys"), keys.length, () => fromTemplate("hot-key").firstElementChild);
  keys.forEach(({ key, share }, place) => {
    setText(rows[place].querySelector(".key"), key || "(no arguments)");
    setText(rows[place].querySelector(".share"), percent(share));
    setBar(rows[place], share / keys[0].share);
  });
  byId("no-hot-keys").hidden = keys.length > 0;
}

// Each point stands over its column of the table, which is the chart's axis too.
function drawCurve(curve) {
  const room = (point) => ROOMS[point.room] ?? `${point.room} times`;
  const points = curve.map((point, place) => `${(100 * (place + 0.5)) / curve.length} ${100 - 100 * point.hit_ratio}`);
  const chart = byId("curve");
  chart.querySelector(".line").setAttribute("d", points.length ? `M${points.join("L")}` : "");
  chart.querySelector(".dots").setAttribute("d", points.map((point) => `M${point}h0`).join(""));
  chart.ariaLabel = `Hit ratio against room. ${curve.map((it) => `${room(it)}: ${percent(it.hit_ratio)}.`).join(" ")}`;
  const rooms = resize(byId("rooms"), curve.length, () => Object.assign(document.createElement("th"), { scope: "col" }));
  const ratios = resize(byId("ratios"), curve.length, () => document.createElement("td"));
  curve.forEach((point, place) => {
    setText(rooms[place], room(point));
    setText(ratios[place], percent(point.hit_ratio));
  });
  byId("curve-chart").hidden = curve.length === 0;
  byId("no-curve").hidden = curve.length > 0;
}

function describe(profile) {
  const period = duration(profile.period_ms);
  if (!profile.calls) return `No calls in the last ${period}. Ask the shop for something that this cache holds.`;
  const endings = Object.entries(ENDINGS).filter(([field]) => profile.endings[field] > 0);
  const ended = endings.map(([field, words]) => `${number(profile.endings[field])} ${words}`).join(", ");
  const saved = `Hits saved ${duration(profile.load_time_saved_ms)} of loading.`;
  return `${count(profile.calls, "call")} in the last ${period}. ${saved}${ended && ` Entries that ended: ${ended}.`}`;
}

async function refresh() {
  const name = choice.value;
  if (!name) return;
  const profile = await asAdmin(`/caches/${encodeURIComponent(name)}/profile`).catch((error) => error);
  if (name !== choice.value) return;
  const hasFailed = profile instanceof Error;
  setText(byId("profile-state"), hasFailed ? profile.message : describe(profile), hasFailed);
  byId("profile-figures").hidden = hasFailed || !profile.calls;
  if (hasFailed) return;
  drawHotKeys(profile.hot_keys);
  drawCurve(profile.curve);
}

export function offerProfiles(caches) {
  if (choice.length > 0) return;
  const names = caches.filter((cache) => !cache.is_for_drills).map((cache) => cache.name);
  choice.append(...names.map((name) => new Option(name, name, false, name === "shop")));
  refresh();
}

export async function keepProfiling() {
  choice.onchange = () => {
    byId("profile-figures").hidden = true;
    setText(byId("profile-state"), "");
    refresh();
  };
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    await refresh();
  }
}
