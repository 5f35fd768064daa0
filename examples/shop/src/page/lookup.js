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
  return `As of ${timeOfDay(new Date())}\n${text}`;
}

async function lookUp(id) {
  const { status, headers, body } = await request(`/shops/${id}`, { expected: [404] });
  const answer = status === 404 ? `There is no shop ${id}` : `Shop ${id} is “${body.name}”`;
  return `${answer}: ${SOURCES[headers.get("x-cache")]}.`;
}

// One at a time, so that an answer never lands beside another id's.
let last = Promise.resolve();

function show(asksForShop) {
  const [shop, explanation] = [byId("shop"), byId("explanation")];
  const answer = async () => {
    setText(explanation, "");
    const id = typedId();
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
  byId("explain").onclick = () => show(false);
}
