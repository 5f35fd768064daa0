// The totals since the shop started, and a chart of the last minute that this page has watched.

import { byId, count, number, setText, timeOfDay } from "./text.js";

const WINDOW_MS = 60_000;
const LOWEST_TOP = 10;

let rates = [];
let previous = null;

// Nobody knows when the requests of a silence came, so the line has a gap there.
export function breakLine() {
  previous = null;
}

export function forgetTraffic() {
  [rates, previous] = [[], null];
}

function drawChart(now) {
  rates = rates.filter((rate) => rate.from > now - WINDOW_MS);
  const top = Math.max(LOWEST_TOP, ...rates.flatMap((rate) => [rate.requests, rate.queries]));
  const x = (time) => 100 - (100 * (now - time)) / WINDOW_MS;
  for (const series of ["requests", "queries"]) {
    const step = (rate, index) => {
      const pen = rates[index - 1]?.to === rate.from ? "L" : "M";
      return `${pen}${x(rate.from)} ${100 - (100 * rate[series]) / top}H${x(rate.to)}`;
    };
    byId("traffic").querySelector(`.${series}`).setAttribute("d", rates.map(step).join(""));
  }
  setText(byId("scale"), `The top is ${number(top)} a second`);
  setText(byId("latest"), timeOfDay(new Date()));
}

export function drawTraffic(status) {
  const [now, warmUp] = [performance.now(), status.warm_up_queries];
  const totals = { requests: status.requests, queries: status.queries - warmUp };
  setText(byId("requests"), count(totals.requests, "request"));
  setText(byId("queries"), count(totals.queries, "database query", "database queries"));
  setText(byId("warm-up"), `, ${status.is_warm ? "after" : "and so far"} ${number(warmUp)} for the warm-up`);
  if (previous) {
    const rate = (series) => (1_000 * (totals[series] - previous[series])) / (now - previous.at);
    rates.push({ from: previous.at, to: now, requests: rate("requests"), queries: rate("queries") });
  }
  previous = { ...totals, at: now };
  drawChart(now);
}
