// What each drill does, which figure it is judged by, and the words for its result.

import { count, duration, number } from "./text.js";
import { asAdmin } from "./token.js";

const order = (body) => asAdmin("/drills", { method: "POST", body, timeoutMs: 60_000 });

// `progress` is given the runs so far, and the words for what comes next.
async function inTurn(drill, progress) {
  const runs = [];
  for (const defended of [false, true]) {
    progress(runs, `Running ${defended ? "with" : "without"} ${drill.defence}…`);
    runs.push(await order({ drill: drill.name, defended }));
  }
  return runs;
}

async function together(drill, progress) {
  progress([], `Running with ${drill.defence} and without…`);
  const { without, with: defended, ...doubts } = await order({ drill: drill.name });
  return [without, defended].map((run) => ({ ...run, ...doubts }));
}

const QUERIES_OVER_TIME = {
  title: "Queries over time",
  height: (run, from, to) => run.timeline.reduce((sum, [ms, queries]) => sum + (from <= ms && ms < to ? queries : 0), 0),
  words: (height, widthMs) => `${count(height, "query", "queries")} in ${duration(widthMs)}`,
};
const WRONG_OVER_TIME = {
  title: "Wrong answers over time",
  height: (run, from) => run.timeline.findLast(([ms]) => ms <= from)[1],
  words: (height) => count(height, "wrong answer"),
};

const ALL_QUERIES = {
  of: (run) => run.queries,
  unit: (value) => (value === 1 ? "query" : "queries"),
  details: (run) => `from ${count(run.calls, "call")}`,
  verdict: (from, to) => `The queries went from ${number(from.queries)} to ${number(to.queries)}.`,
  chart: QUERIES_OVER_TIME,
};
const PEAK = {
  of: (run) => run.peak_per_second,
  unit: () => "peak queries a second",
  details: (run) => `${count(run.queries, "query", "queries")} in the first ${duration(run.duration_ms)}`,
  verdict: (from, to) => `The peak went from ${number(from.peak_per_second)} to ${number(to.peak_per_second)}.`,
  chart: QUERIES_OVER_TIME,
};
const STILL_WRONG = {
  of: (run) => run.wrong_at_last,
  unit: () => "still wrong",
  details: (run) => `${number(run.wrong_at_first)} of ${number(run.rows)} at first; ${count(run.calls, "call")}`,
  verdict: (_, run) => {
    const time = duration(run.wrong_at_last ? run.duration_ms : run.timeline.at(-1)[0]);
    const change = `With the audit, wrong answers went from ${number(run.wrong_at_first)} to ${number(run.wrong_at_last)} in ${time}.`;
    const found = `It checked ${count(run.audited, "hit")}, and found ${count(run.mismatches, "mismatch", "mismatches")}.`;
    return `${change} ${found}${run.wrong_at_last ? " The rest need more time, or a larger SEAWALL_AUDIT." : ""}`;
  },
  chart: WRONG_OVER_TIME,
};

export const DRILLS = [
  {
    name: "stampede",
    title: "Stampede (breakdown)",
    story: "One entry expires while 2,000 callers want it, and its query takes 20 ms. With single flight, one caller loads it for all.",
    defence: "single flight",
    figure: ALL_QUERIES,
    run: inTurn,
  },
  {
    name: "scan",
    title: "Absent ids (penetration)",
    story: "5,000 ids are asked for, and none exists. A Bloom filter turns nearly all of them away.",
    defence: "a Bloom filter",
    figure: ALL_QUERIES,
    run: inTurn,
  },
  {
    name: "mass_expiry",
    title: "Mass expiry (avalanche)",
    story: "1,000 entries are stored together, to last 8 s. Jitter takes up to 4 s off each. This takes 20 s.",
    defence: "jitter",
    figure: PEAK,
    run: inTurn,
  },
  {
    name: "silent_write",
    title: "A write behind the cache's back",
    story: "Of 30 rows that are cached for an hour, 10 change with no invalidation. The audit finds and mends them. This takes up to 20 s.",
    defence: "the audit",
    figure: STILL_WRONG,
    run: together,
  },
];
