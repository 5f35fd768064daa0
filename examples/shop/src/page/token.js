// The admin token: where it comes from, whether the shop takes it, and the requests that need it.

import { request } from "./api.js";
import { byId, clearProblems, setText } from "./text.js";

const FROM_LINK = "Open the link that the shop printed at its last start.";
const FROM_SETTING = "Type your SHOP_ADMIN_TOKEN or --admin-token at the top of the page.";
const field = byId("token");

// Until the shop has told which of the two it is.
let advice = "Type it at the top of the page.";

// People paste the whole link too.
const token = () => field.value.split("#token=").at(-1).trim();

function send(path, options) {
  // A header holds bytes, and the shop compares them with the token's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token().slice(0, 1024)));
  return request(`/admin${path}`, { ...options, headers: { Authorization: `Bearer ${bytes}` }, expected: [401] });
}

export async function asAdmin(path, options) {
  if (!token()) throw new Error(`This needs the admin token. ${advice}`);
  const { status, body } = await send(path, options);
  if (status === 401) throw new Error(`The admin token is wrong. ${advice}`);
  return body;
}

export async function checkToken() {
  const [asked, state] = [token(), byId("token-state")];
  sessionStorage.setItem("token", asked);
  if (!asked) return setText(state, `None yet. ${advice}`, true);
  const answer = await send("/token").catch(() => null);
  if (asked !== token()) return;
  if (!answer) setText(state, "Not checked, since the shop did not answer.", true);
  else if (answer.status === 401) setText(state, `Wrong. ${advice}`, true);
  else {
    // Those from before were about the token, or about a shop that was not answering.
    if (state.classList.contains("problem")) clearProblems();
    setText(state, "Accepted.");
  }
}

export function setTokenSource(isPrinted) {
  advice = isPrinted ? FROM_LINK : FROM_SETTING;
}

// The token leaves the address bar, so that it is not shared with the link.
function takeFromLink() {
  field.value = new URLSearchParams(location.hash.slice(1)).get("token") ?? sessionStorage.getItem("token") ?? "";
  history.replaceState(null, "", "/");
  checkToken();
}

export function setUpToken() {
  field.oninput = checkToken;
  byId("login").onsubmit = (event) => event.preventDefault();
  addEventListener("hashchange", takeFromLink);
  takeFromLink();
}
