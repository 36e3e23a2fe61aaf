// The settings dialog. Its form holds the values, and an empty field leaves the choice to the model.

import { find } from "./dom.js";
import { read, write } from "./store.js";

const KEY = "sconce.settings";
const dialog = find("#settings", HTMLDialogElement);
const form = find("#settings form", HTMLFormElement);
const fields = [.../** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("[name]"))];

/**
 * @param {string} name
 * @returns {string}
 */
export function setting(name) {
  return fields.find((field) => field.name === name)?.value ?? "";
}

/** @returns {Record<string, number>} As fields of a request. */
export function sampling() {
  const given = fields.filter((field) => field.type === "number" && field.value !== "");
  return Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber]));
}

/**
 * @param {Record<string, unknown>} defaults
 * @returns {void}
 */
export function showDefaults(defaults) {
  for (const field of fields) {
    const value = defaults[field.name];
    if (typeof value === "number" && value >= 0 && field.name !== "seed") {
      field.placeholder = String(Number(value.toPrecision(6)));
    }
  }
}

/**
 * @param {() => void} onChange
 * @returns {void}
 */
export function startSettings(onChange) {
  const stored = read(KEY) ?? {};
  const applyTheme = () => (document.documentElement.dataset.theme = setting("theme"));
  for (const field of fields) field.value = stored[field.name] ?? "";
  applyTheme();
  const keep = () => {
    write(KEY, Object.fromEntries(new FormData(form)));
    applyTheme();
  };
  form.addEventListener("input", keep);
  dialog.addEventListener("close", () => {
    keep();
    onChange();
  });
  find("#open-settings", HTMLElement).onclick = () => dialog.showModal();
}
