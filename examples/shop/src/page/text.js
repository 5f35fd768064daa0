// Words and numbers. Everything is set as textContent, so that what the server sends stays text.

export const byId = (id) => document.getElementById(id);
export const fromTemplate = (id) => byId(id).content.cloneNode(true);
export const number = (value) => Math.round(value).toLocaleString("en");
export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const timeOfDay = (date) => date.toLocaleTimeString("en-GB");

export function duration(ms) {
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1_000]];
  const [unit, size] = units.find(([, size]) => ms >= size) ?? ["ms", 1];
  return `${Number((ms / size).toFixed(1))} ${unit}`;
}

export function bytes(value) {
  const units = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]];
  const [unit, size] = units.find(([, size]) => value >= size) ?? ["B", 1];
  return `${Number((value / size).toFixed(1))} ${unit}`;
}

// Text that hasn't changed is left alone, so that it stays selected and isn't read aloud again.
export function setText(element, text, isProblem = false) {
  if (element.textContent !== text) element.textContent = text;
  element.classList.toggle("problem", isProblem);
}

// A bar only repeats the number beside it.
export function setBar(parent, share) {
  parent.querySelector(".bar div").style.width = percent(Math.min(1, share || 0));
}

// For when their cause may have gone. One that is `lasting` tells of the past, and stays true.
export function clearProblems() {
  for (const element of document.querySelectorAll("main .problem:not(.lasting)")) setText(element, "");
}

// Brings the answer to a button into the window, unless the person has scrolled away meanwhile.
export function reveal(answer, button) {
  const { top, bottom } = button.getBoundingClientRect();
  if (bottom > 0 && top < innerHeight) answer.scrollIntoView({ block: "nearest" });
}

// Shows what `work` returns, or the message of what it throws, as the answer to `button`.
export async function report(element, button, work) {
  try {
    setText(element, await work());
  } catch (error) {
    setText(element, error.message, true);
  }
  if (element.textContent) reveal(element, button);
}
