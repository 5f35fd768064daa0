// One shop: its name, where the answer came from, and what `explain` says of its key.

import { request } from "./api.js";
import { byId, report, setText, timeOfDay } from "./text.js";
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
  const { text } = await asAdmin(`/caches/shop/explain?key=${id}`);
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

function show(asksForShop) {
  const [shop, explanation] = [byId("shop"), byId("explanation")];
  const answer = async () => {
    setText(explanation, "");
    const id = typedId();
    setText(shop, `Asking about shop ${id}…`);
    const text = asksForShop ? await lookUp(id) : "";
    await report(explanation, () => explain(id).catch((error) => {
      throw new Error(`No explanation. ${error.message}`);
    }));
    return text;
  };
  last = last.then(() => report(shop, answer));
}

export function forgetLookup() {
  for (const id of ["shop", "explanation"]) setText(byId(id), "");
}

export function setUpLookup() {
  byId("lookup").onsubmit = (event) => {
    event.preventDefault();
    show(true);
  };
  // The second click of a double one would hide a miss behind a hit.
  byId("look-up").onclick = (event) => event.detail <= 1;
  byId("explain").onclick = () => show(false);
}
