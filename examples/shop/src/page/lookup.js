// One shop: its name, where the answer came from, and what `explain` says of its key.

import { request } from "./api.js";
import { byId, report, reveal, setText, timeOfDay } from "./text.js";
import { asAdmin } from "./token.js";

const SOURCES = {
  HIT: "a hit, with no query",
  COALESCED: "shared with another caller's query",
  MISS: "a miss, so the database was asked",
  BYPASS: "the cache is off, so the database was asked",
  STALE: "a hit past its ttl, which is reloaded in the background",
};

function typedId() {
  const text = byId("shop-id").value.trim();
  if (!text) throw new Error("Enter a shop's id, such as 1.");
  const digits = /^\d{1,3}([, ]\d{3})+$/.test(text) ? text.replace(/\D/g, "") : text;
  const id = /^0*([1-9]\d{0,17})$/.exec(digits)?.[1];
  if (!id) throw new Error(`“${text}” is not a shop's id. Ids are whole numbers from 1, of up to 18 digits.`);
  return id;
}

async function explain(id) {
  const { text } = await asAdmin(`/caches/shop/explain?key=${id}`).catch((error) => {
    throw new Error(`No explanation. ${error.message}`);
  });
  return `For the next call, as of ${timeOfDay(new Date())}:\n${text}`;
}

async function lookUp(id) {
  const { status, headers, body } = await request(`/shops/${id}`, { expected: [404] });
  const source = headers.get("x-cache");
  if (status !== 404) return `Shop ${id} is “${body.name}”: ${SOURCES[source]}.`;
  return `There is no shop ${id}: ${source === "HIT" ? "the cache knew that, with no query" : SOURCES[source]}.`;
}

// One at a time, so that an answer never lands beside another id's.
let last = Promise.resolve();
// The id that the line above the explanation is about.
let lookedUp = null;

async function answer(button, asksForShop) {
  const [shop, explanation] = [byId("shop"), byId("explanation")];
  setText(explanation, "");
  try {
    const id = typedId();
    if (asksForShop || id !== lookedUp) forgetLookup();
    if (asksForShop) {
      setText(shop, `Asking about shop ${id}…`);
      setText(shop, await lookUp(id));
      lookedUp = id;
    }
    await report(explanation, button, () => explain(id));
  } catch (error) {
    lookedUp = null;
    setText(shop, error.message, true);
    reveal(shop, button);
  }
}

function show(button, asksForShop) {
  last = last.then(() => answer(button, asksForShop));
}

export function forgetLookup() {
  lookedUp = null;
  for (const id of ["shop", "explanation"]) setText(byId(id), "");
}

export function setUpLookup() {
  byId("lookup").onsubmit = (event) => {
    event.preventDefault();
    show(byId("look-up"), true);
  };
  // The second click of a double one would hide a miss behind a hit.
  byId("look-up").onclick = (event) => event.detail <= 1;
  byId("explain").onclick = () => show(byId("explain"), false);
}
