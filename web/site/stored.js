// The list of models that the browser has stored.

import { isInUse } from "./in-use.js";
import { humanBytes } from "./package/errors.js";
import { element, find, quietButton } from "./page/dom.js";

/** @import { Models } from "./models.js" */
/** @import { CachedModel } from "./package/index.js" */

/**
 * @param {Models} models
 * @returns {void}
 */
export function startStored(models) {
  const list = find("#stored", HTMLElement);
  let drawn = "";
  models.watch(({ stored, loaded }) => {
    // The rows last while a download grows, and with them the focus.
    const rows = JSON.stringify(stored.map(({ id, source, complete }) => [id, source, complete]));
    if (rows !== drawn) list.replaceChildren(...stored.map((model) => row(model, models)));
    drawn = rows;
    for (const [index, label] of list.querySelectorAll("small").entries()) {
      const { source, bytes, totalBytes, complete } = stored[index];
      const size = complete ? humanBytes(bytes) : `${humanBytes(bytes)} of ${humanBytes(totalBytes)}`;
      label.textContent = source === loaded?.source ? `${size}, in use` : size;
    }
  });
}

/**
 * @param {CachedModel} model
 * @param {Models} models
 * @returns {HTMLElement}
 */
function row(model, models) {
  const { source, complete } = model;
  const remove = async () => {
    const warning = `${source} is in use, here or in another tab. Deleting it stops it. Your chats are kept. Delete it?`;
    if (confirm((await isInUse(source)) ? warning : `Delete ${source}?`)) await models.delete(model);
  };
  return element("li", { className: "row" }, [
    element("span", {}, [`${source} `, element("small", { className: "faint" })]),
    quietButton(complete ? "Load" : "Resume", () => models.choose(source)),
    quietButton("Delete", remove),
  ]);
}
