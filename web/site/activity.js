// What is happening to the model: above the message field, or in the dialog while that is open.

import { humanBytes } from "./package/errors.js";
import { find } from "./page/dom.js";

/** @import { Models } from "./models.js" */
/** @import { Task } from "./state.js" */

const [task, doing, amount, cancel] = ["#task", "#doing", "#amount", "#cancel"].map((selector) => find(selector, HTMLElement));
const [note, problem, dismiss, lack] = ["#note", "#problem", "#dismiss", "#lack"].map((selector) => find(selector, HTMLElement));
const progress = find("#progress", HTMLProgressElement);

/** @type {Record<Task["phase"], (name: string) => string>} */
const DOINGS = {
  start: (name) => `Preparing ${name}…`,
  tab: (name) => `Waiting for another tab, which is getting ${name}…`,
  download: (name) => `Downloading ${name}…`,
  users: (name) => `${name} takes over once the model in use has finished.`,
  load: (name) => `Loading ${name}…`,
  restore: (name) => `Going back to ${name}…`,
};

/**
 * @param {Models} models
 * @returns {void}
 */
export function startActivity(models) {
  cancel.onclick = () => models.cancel();
  dismiss.onclick = () => models.dismiss();
  models.watch((state) => {
    const { name = "", phase, loaded = 0, total = 0 } = state.task ?? {};
    task.hidden = !phase;
    cancel.hidden = phase === "restore";
    say(doing, phase ? DOINGS[phase](name) : "");
    amount.textContent = total > 0 ? `${humanBytes(loaded)} of ${humanBytes(total)}` : "";
    if (total > 0) progress.value = loaded / total;
    else progress.removeAttribute("value");
    say(note, state.note);
    say(problem, state.problem);
    dismiss.hidden = !state.note && !state.problem;
    lack.hidden = !state.isReady || Boolean(state.loaded || state.task || state.note);
  });
}

/**
 * A screen reader would repeat a text that is set again.
 * @param {HTMLElement} region
 * @param {string} text
 * @returns {void}
 */
function say(region, text) {
  if (region.textContent !== text) region.textContent = text;
}
