// What an empty chat shows while there is no model.

import { find } from "./page/dom.js";
import { FIRST, LARGER, suggestionButtons } from "./suggestions.js";

/**
 * @param {import("./models.js").Models} models
 * @param {import("./picker.js").Picker} picker
 * @returns {void}
 */
export function startWelcome(models, picker) {
  const welcome = find("#welcome", HTMLElement);
  const start = find("#start", HTMLButtonElement);
  start.onclick = () => models.choose(FIRST.source);
  find("#larger", HTMLElement).append(...suggestionButtons(LARGER, (source) => picker.offer(source)));
  find("#own", HTMLElement).onclick = () => picker.offer("");
  models.watch(({ isReady, loaded, task, stored }) => {
    const isStored = stored.some(({ source, complete }) => complete && source === FIRST.source);
    welcome.hidden = !isReady || Boolean(loaded || task);
    start.textContent = `Start ${FIRST.name} (${isStored ? "stored" : FIRST.size})`;
  });
}
