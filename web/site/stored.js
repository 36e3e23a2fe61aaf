// The list of models that the browser has stored.

import { element, find, quietButton } from "./page/dom.js";
import { humanBytes } from "./package/errors.js";
import { deleteCached } from "./package/index.js";

/**
 * @param {import("./package/index.js").CachedModel[]} models
 * @param {(source: string) => void} load
 * @param {(deletion: Promise<void>) => void} onDelete
 * @returns {void}
 */
export function showStored(models, load, onDelete) {
  const items = models.map(({ id, source, bytes, totalBytes, complete }) => {
    const size = complete ? humanBytes(bytes) : `${humanBytes(bytes)} of ${humanBytes(totalBytes)}`;
    return element("li", {}, [
      element("span", {}, [`${source} `, element("small", {}, [size])]),
      quietButton(complete ? "Load" : "Resume", () => load(source)),
      quietButton("Delete", () => confirm(`Delete ${source}?`) && onDelete(deleteCached(id))),
    ]);
  });
  find("#stored", HTMLElement).replaceChildren(...items);
}
