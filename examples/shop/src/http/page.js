// Whatever comes from the server is set as textContent, so that it stays text.
"use strict";

const SAMPLES = 120;
const INTERVAL_MS = 500;
const byId = (id) => document.getElementById(id);
const number = (value) => Math.round(value).toLocaleString("en");
const samples = [];
const rows = new Map();

async function call(path, method = "GET", body) {
  const headers = path.startsWith("/admin") ? { Authorization: `Bearer ${byId("token").value.trim()}` } : {};
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) });
  if (response.status === 401) throw new Error("Enter the admin token that the shop printed at start.");
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function show(id, work) {
  byId(id).textContent = await work().catch((error) => error.message);
}

function drawChart() {
  const rates = (series) => samples.slice(1).map((sample, index) => {
    const before = samples[index];
    return Math.max(0, sample[series] - before[series]) * 1000 / (sample.at - before.at);
  });
  const top = Math.max(10, ...rates("requests"), ...rates("queries"));
  byId("scale").textContent = `top of chart: ${number(top)} a second`;
  for (const series of ["requests", "queries"]) {
    const step = SAMPLES / Math.max(20, samples.length - 2);
    const points = rates(series).map((rate, index) => `${step * index},${100 - 100 * rate / top}`);
    byId(`${series}-line`).setAttribute("points", points.join(" "));
    byId(series).textContent = number(Math.max(0, samples.at(-1)[series] - samples[0][series]));
  }
}

// Rows are kept from one poll to the next, so that a button is never replaced under a click.
function rowOf(name) {
  if (!rows.has(name)) {
    const row = byId("caches").insertRow();
    const cells = Array.from({ length: 8 }, () => row.insertCell());
    const [clear, toggle] = [0, 1].map(() => cells[7].appendChild(document.createElement("button")));
    const path = `/admin/caches/${encodeURIComponent(name)}`;
    clear.textContent = "Clear";
    clear.onclick = () => show("result", () => call(`${path}/clear`, "POST").then(() => `Cleared ${name}.`));
    toggle.onclick = () => show("result", async () => {
      const enable = toggle.value === "false";
      await call(`${path}/enabled`, "PUT", enable);
      return `Switched ${name} ${enable ? "on" : "off"}.`;
    });
    rows.set(name, { cells, toggle });
  }
  return rows.get(name);
}

function drawCache(cache) {
  const { cells, toggle } = rowOf(cache.name);
  const seconds = cache.ttl_seconds;
  [
    cache.name, cache.strategy, seconds % 60 ? `${seconds} s` : `${seconds / 60} min`,
    cache.defences.join(", "), `${(100 * cache.hit_ratio).toFixed(1)}%`,
    number(cache.loads), number(cache.entries),
  ].forEach((text, index) => { cells[index].textContent = text; });
  cells[0].title = cache.name;
  toggle.value = cache.enabled;
  toggle.textContent = cache.enabled ? "Switch off" : "Switch on";
}

async function poll() {
  try {
    const status = await call("/status");
    samples.push({ ...status, at: performance.now() });
    if (samples.length > SAMPLES + 1) samples.shift();
    drawChart();
    status.caches.forEach(drawCache);
  } catch {
    byId("scale").textContent = "The shop is not answering.";
  }
  setTimeout(poll, INTERVAL_MS);
}

for (const button of document.querySelectorAll("[data-drill]")) {
  button.onclick = () => show("result", async () => {
    const defended = byId("defended").checked;
    const title = `${button.textContent}, defence ${defended ? "on" : "off"}`;
    byId("result").textContent = `${title}: running…`;
    const run = await call("/admin/drills", "POST", { drill: button.dataset.drill, defended });
    const queries = `${number(run.queries)} ${run.queries === 1 ? "query" : "queries"}`;
    return `${title}: ${number(run.calls)} calls made ${queries}, at most ${number(run.peak_per_second)} a second.`;
  });
}

byId("lookup").onsubmit = (event) => {
  event.preventDefault();
  const id = encodeURIComponent(byId("shop-id").value.trim());
  show("shop", async () => (await call(`/shops/${id}`)).name);
};

byId("token").value = new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
history.replaceState(null, "", "/");
poll();
