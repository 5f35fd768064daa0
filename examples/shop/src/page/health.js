// What holds for the whole process: the audit's findings, and the memory budget.

import { byId, bytes, count, setBar, setText } from "./text.js";

export function drawAudit({ audit_share: share, caches }) {
  // The drill's mismatches are planted, and must not hide a real one.
  const own = caches.filter((cache) => !cache.is_for_drills);
  const total = (field) => own.reduce((sum, cache) => sum + cache[field], 0);
  const wrong = own.filter((cache) => cache.audit_mismatches > 0).map((cache) => cache.name);
  const found = `${count(total("audit_mismatches"), "mismatch", "mismatches")} in ${count(total("audited"), "audited hit")}`;
  const where = wrong.length ? ` It mended entries of ${wrong.map((name) => `“${name}”`).join(", ")}, whose keys are in the log.` : "";
  const about = `For ${Number((100 * share).toPrecision(6))}% of hits it asks the database too, and compares. Drills are left out.`;
  setText(byId("audit-found"), share > 0 ? found : "Off");
  byId("audit-found").classList.toggle("alarm", wrong.length > 0);
  setText(byId("audit-about"), share > 0 ? about + where : "Nothing checks the hits. Start the shop with SEAWALL_AUDIT=1%.");
}

export function drawBudget({ budget }) {
  setText(byId("budget-used"), `${bytes(budget.bytes)} of ${bytes(budget.max_bytes)}`);
  setBar(byId("budget"), budget.bytes / budget.max_bytes);
}
