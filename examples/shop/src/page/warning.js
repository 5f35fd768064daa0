// Asks before an action that can't be undone.

import { byId, setText } from "./text.js";

// Tells whether the person chose `action`. Escape and the button that has the focus both say no.
export function warn(text, action) {
  const [dialog, button] = [byId("warning"), byId("go-ahead")];
  setText(byId("warning-text"), text);
  setText(button, action);
  // The second click of a double one may land here, before anything was read.
  dialog.onclick = (event) => event.detail <= 1;
  dialog.onmousedown = (event) => event.detail <= 1;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === button.value);
  });
}
