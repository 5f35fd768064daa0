// Starts the page, polls the shop, and says so whenever the figures are not those of a healthy one.

import { request } from "./page/api.js";
import { drawCaches } from "./page/caches.js";
import { dropOldRefusals, setUpDrills } from "./page/drills.js";
import { drawAudit, drawBudget } from "./page/health.js";
import { forgetLookup, setUpLookup } from "./page/lookup.js";
import { keepProfiling, offerProfiles } from "./page/profile.js";
import { byId, clearProblems, setText, timeOfDay } from "./page/text.js";
import { checkToken, setTokenSource, setUpToken } from "./page/token.js";
import { breakLine, drawTraffic, forgetTraffic } from "./page/traffic.js";

const POLL_MS = 500;
// A frozen process still accepts connections, so only a deadline shows that it is frozen.
const SILENT_AFTER_MS = 2_500;
const RESTART_NOTICE_MS = 10_000;

let run = null;
let restartedAt = -Infinity;
let heardAt = null;

function noticeFor(status) {
  if (!status.is_warm) return "The shop is warming its caches. Requests wait until it has finished.";
  if (status.is_redis_down) return "Redis is not answering. The shop goes on without it.";
  if (!status.caches.some((cache) => cache.enabled)) return "Every cache is off, so each request asks the database.";
  const isNew = performance.now() - restartedAt < RESTART_NOTICE_MS;
  return isNew ? "The shop has restarted, so its counts begin again." : "";
}

function show(status, askedAt) {
  const hasRestarted = run !== null && status.run !== run;
  if (hasRestarted) {
    restartedAt = performance.now();
    forgetTraffic();
    forgetLookup();
    clearProblems();
  }
  setTokenSource(status.is_token_printed);
  if (status.run !== run || document.body.classList.contains("silent")) checkToken();
  [run, heardAt] = [status.run, new Date()];
  document.body.classList.remove("silent");
  setText(byId("notice"), noticeFor(status));
  dropOldRefusals(status.ready_drills, askedAt);
  drawTraffic(status);
  drawAudit(status);
  drawBudget(status);
  drawCaches(status.caches);
  offerProfiles(status.caches);
}

function showSilence() {
  const age = heardAt ? ` The figures below are from ${timeOfDay(heardAt)}.` : "";
  document.body.classList.add("silent");
  setText(byId("notice"), `The shop is not answering: it has stopped, or is frozen.${age}`);
  breakLine();
}

async function poll() {
  const askedAt = performance.now();
  const answer = await request("/status", { timeoutMs: SILENT_AFTER_MS }).catch(() => null);
  setTimeout(poll, POLL_MS);
  if (answer) show(answer.body, askedAt);
  else showSilence();
}

setUpToken();
setUpDrills();
setUpLookup();
keepProfiling();
poll();
