// Files that are dropped on the page: saved chats, or else a model. The page itself takes images.

import { isImage } from "./page/attachments.js";
import { find } from "./page/dom.js";

/**
 * @param {import("./models.js").Models} models
 * @returns {void}
 */
export function acceptDrops(models) {
  const chats = find("#import-files", HTMLInputElement);
  addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    const files = event.dataTransfer?.files;
    if (!files?.length || [...files].every(isImage)) return;
    event.preventDefault();
    if ([...files].every(({ name }) => name.endsWith(".json"))) {
      chats.files = files;
      chats.dispatchEvent(new Event("change"));
    } else {
      models.choose([...files]);
    }
  });
}
