// Runs each drill without its defence and with it, and shows the two runs on one scale.

import { byId, count, duration, fromTemplate, number, reveal, setText } from "./text.js";
import { asAdmin } from "./token.js";

const MOST_BARS = 36;
const BAR_WIDTHS_MS = [1, 2, 5, 10, 20, 50, 100, 250, 500, 1_000, 2_000];
// So that one query shows beside a thousand.
const LOWEST_BAR = 4;

const ALL_QUERIES = {
  name: "queries",
  of: (run) => run.queries,
  unit: (value) => (value === 1 ? "query" : "queries"),
  details: (run) => `from ${count(run.calls, "call")}`,
};
const PEAK = {
  name: "peak",
  of: (run) => run.peak_per_second,
  unit: () => "peak queries a second",
  details: (run) => `${count(run.queries, "query", "queries")} in the first ${duration(run.duration_ms)}`,
};

const DRILLS = [
  {
    name: "stampede",
    title: "Stampede (breakdown)",
    story: "One entry expires while 2,000 callers want it, and its query takes 20 ms. With single flight, one caller loads it for all.",
    defence: "single flight",
    figure: ALL_QUERIES,
  },
  {
    name: "scan",
    title: "Absent ids (penetration)",
    story: "5,000 ids are asked for, and none exists. A Bloom filter turns nearly all of them away.",
    defence: "a Bloom filter",
    figure: ALL_QUERIES,
  },
  {
    name: "mass_expiry",
    title: "Mass expiry (avalanche)",
    story: "1,000 entries are stored together, to last 8 s. Jitter takes up to 4 s off each. This takes 20 s.",
    defence: "jitter",
    figure: PEAK,
  },
];

let running = null;
// The messages of drills that could not start, which go once they can: `{ message, at }` by name.
const refusals = new Map();

function bars(run, widthMs, places) {
  const heights = Array(places).fill(0);
  for (const [ms, queries] of run.timeline) heights[Math.min(places - 1, Math.floor(ms / widthMs))] += queries;
  return heights;
}

// Draws the runs that there are so far. Returns the words for their scale.
function draw(drill, panels, runs) {
  const longest = Math.max(1, ...runs.map((run) => run.duration_ms));
  const widthMs = BAR_WIDTHS_MS.find((width) => width * MOST_BARS >= longest) ?? BAR_WIDTHS_MS.at(-1);
  const places = Math.ceil(longest / widthMs);
  const heights = runs.map((run) => bars(run, widthMs, places));
  const top = Math.max(1, ...heights.flat());
  const bar = (queries, place) => {
    const height = Math.max(LOWEST_BAR, (100 * queries) / top);
    return queries ? `M${(100 * place) / places} 100v${-height}h${85 / places}v${height}z` : "";
  };
  panels.forEach((panel, index) => {
    const [run, part] = [runs[index], (selector) => panel.querySelector(selector)];
    const value = run && drill.figure.of(run);
    setText(part("strong"), run ? number(value) : "–");
    setText(part(".unit"), drill.figure.unit(value));
    setText(part(".details"), run ? drill.figure.details(run) : "No result yet");
    setText(part(".axis :first-child"), run ? "0" : "");
    setText(part(".axis :last-child"), run ? duration(places * widthMs) : "");
    part("path").setAttribute("d", run ? heights[index].map(bar).join("") : "");
    const tallest = run && `at most ${number(Math.max(...heights[index]))} in ${duration(widthMs)}`;
    part("svg").ariaLabel = `Queries over time: ${tallest ?? "no result yet"}`;
  });
  return `The tallest bar is ${count(top, "query", "queries")} in ${duration(widthMs)}.`;
}

// Shows a whole result, the first half of one, or none.
function show(drill, card, runs) {
  const scale = draw(drill, card.querySelectorAll("figure"), runs);
  const [from, to] = runs.map(drill.figure.of);
  const change = `The ${drill.figure.name} went from ${number(from)} to ${number(to)}.`;
  const doubt = runs.some((run) => run.was_paused) ? " The shop paused during this drill, so run it again." : "";
  setText(card.querySelector(".summary"), runs.length === 2 ? `${change} ${scale}${doubt}` : "");
}

async function compare(drill, card) {
  const runs = [];
  for (const defended of [false, true]) {
    setText(card.querySelector(".message"), `Running ${defended ? "with" : "without"} ${drill.defence}…`);
    const body = { drill: drill.name, defended };
    runs.push(await asAdmin("/drills", { method: "POST", body, timeoutMs: 60_000 }));
    show(drill, card, runs);
  }
  return runs;
}

function refuse(drill, message, text) {
  setText(message, text, true);
  refusals.set(drill.name, { message, at: performance.now() });
}

// `ready` names the drills that could start, as the shop saw it after `askedAt`.
export function dropOldRefusals(ready, askedAt) {
  for (const [name, { message, at }] of refusals) {
    if (running || at > askedAt || !ready.includes(name)) continue;
    setText(message, "");
    refusals.delete(name);
  }
}

function tellFailure(drill, message, error, hasOlderResult) {
  if (error.status === 409) return refuse(drill, message, error.message);
  const isCutShort = error.status === null || error.status >= 500;
  const silence = error.status === null ? " This drill was cut short." : "";
  const older = isCutShort && hasOlderResult ? " The figures are from the run before." : "";
  setText(message, error.message + silence + older, true);
  message.classList.toggle("lasting", isCutShort);
}

// Not `disabled`, which would take the keyboard's focus away.
function setRunning(drill) {
  running = drill;
  for (const button of byId("drills").querySelectorAll("button")) button.ariaDisabled = drill !== null;
}

export function setUpDrills() {
  for (const drill of DRILLS) {
    const card = fromTemplate("drill").firstElementChild;
    const [button, message] = ["button", ".message"].map((it) => card.querySelector(it));
    let result = [];
    card.id = drill.name;
    setText(card.querySelector("h3"), drill.title);
    setText(card.querySelector(".story"), drill.story);
    card.querySelectorAll("figure").forEach((panel, index) => {
      panel.append(fromTemplate("run"));
      setText(panel.querySelector("figcaption"), `${["Without", "With"][index]} ${drill.defence}`);
    });
    show(drill, card, result);
    button.ariaLabel = `Run: ${drill.title}`;
    button.onclick = async () => {
      if (running === drill) return;
      refusals.delete(drill.name);
      message.classList.remove("lasting");
      if (running) {
        refuse(drill, message, "Another drill is running.");
      } else {
        setRunning(drill);
        try {
          result = await compare(drill, card);
          setText(message, "");
        } catch (error) {
          show(drill, card, result);
          tellFailure(drill, message, error, result.length > 0);
        }
        setRunning(null);
      }
      if (message.textContent) reveal(message, button);
    };
    byId("drills").append(card);
  }
}
