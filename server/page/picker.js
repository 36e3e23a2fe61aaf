// The choice among a server's models. It shows only where there are several.

import { find } from "./dom.js";
import { read, write } from "./local.js";

const KEY = "sconce.model";
/** How many models are tried for one that can chat. Each is opened for that. */
const MOST_TRIED = 8;

const picker = find("#model-picker", HTMLSelectElement);

/** @param {() => void} onChange */
export function startPicker(onChange) {
  picker.addEventListener("change", () => {
    write(KEY, picker.value);
    onChange();
  });
}

/** Empty where the server has one model, or none. */
export function pickedModel() {
  return picker.value;
}

/**
 * Picks this tab's model, or the one picked last, or else the first that can chat, of which a loaded one goes first.
 * @param {{ id: string, status?: { value: string } }[]} models
 * @param {(name: string) => Promise<boolean>} canChat
 */
export async function offerModels(models, canChat) {
  const names = models.length > 1 ? models.map((model) => model.id) : [];
  let picked = [picker.value, read(KEY)].find((name) => names.includes(name));
  const loaded = models.filter((model) => model.status?.value === "loaded").map((model) => model.id);
  for (const name of [...new Set([...loaded, ...names])].slice(0, MOST_TRIED)) {
    if (picked === undefined && names.length > 0 && (await canChat(name))) picked = name;
  }
  picker.replaceChildren(...names.map((name) => new Option(name, name, false, name === picked)));
  picker.hidden = names.length === 0;
}
