// Runs each drill without its defence and with it, and shows the two runs on one scale.

import { DRILLS } from "./experiments.js";
import { byId, duration, fromTemplate, number, reveal, setText } from "./text.js";

const MOST_BARS = 36;
const BAR_WIDTHS_MS = [1, 2, 5, 10, 20, 50, 100, 250, 500, 1_000, 2_000];
// So that one query shows beside a thousand.
const LOWEST_BAR = 4;

const DOUBTS = {
  was_paused: "The shop paused during this drill, so run it again.",
  lacked_room: "Entries were evicted during this drill, so run it again with a larger SEAWALL_MAX_BYTES.",
};

let running = null;
// The messages of drills that could not start, which go once they can: `{ message, at }` by name.
const refusals = new Map();

// Draws the runs that there are so far. Returns the words for their scale.
function draw(drill, panels, runs) {
  const longest = Math.max(1, ...runs.map((run) => run.duration_ms));
  const widthMs = BAR_WIDTHS_MS.find((width) => width * MOST_BARS >= longest) ?? BAR_WIDTHS_MS.at(-1);
  const [places, { chart }] = [Math.floor(longest / widthMs) + 1, drill.figure];
  const starts = Array.from({ length: places }, (_, place) => place * widthMs);
  const heights = runs.map((run) => starts.map((from) => chart.height(run, from, from + widthMs)));
  const top = Math.max(1, ...heights.flat());
  const bar = (value, place) => {
    const height = Math.max(LOWEST_BAR, (100 * value) / top);
    return value ? `M${(100 * place) / places} 100v${-height}h${85 / places}v${height}z` : "";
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
    const tallest = run && `at most ${chart.words(Math.max(...heights[index]), widthMs)}`;
    part("svg").ariaLabel = `${chart.title}: ${tallest ?? "no result yet"}`;
  });
  return `The tallest bar is ${chart.words(top, widthMs)}.`;
}

// Shows a whole result, the first half of one, or none.
function show(drill, card, runs) {
  const scale = draw(drill, card.querySelectorAll("figure"), runs);
  const doubts = Object.keys(DOUBTS).filter((doubt) => runs.some((run) => run[doubt]));
  const sentences = runs.length < 2 ? [] : [drill.figure.verdict(...runs), scale, ...doubts.map((it) => DOUBTS[it])];
  setText(card.querySelector(".summary"), sentences.join(" "));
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
          result = await drill.run(drill, (runs, next) => {
            if (runs.length > 0) show(drill, card, runs);
            setText(message, next);
          });
          setText(message, "");
        } catch (error) {
          tellFailure(drill, message, error, result.length > 0);
        }
        show(drill, card, result);
        setRunning(null);
      }
      if (message.textContent) reveal(message, button);
    };
    byId("drills").append(card);
  }
}
