// The settings dialog. Its form holds the values, and an empty field leaves the choice to the model.

import { find } from "./dom.js";
import { read, write } from "./local.js";
import { Problem } from "./problems.js";

const KEY = "sconce.settings";
const dialog = find("#settings", HTMLDialogElement);
const form = find("#settings form", HTMLFormElement);
const fields = [.../** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("[name]"))];
// They are text fields, since a number field drops a comma that the browser's language does not use.
const numeric = fields.filter((field) => field.inputMode !== "");

/**
 * @param {string} name
 * @returns {string}
 */
export function setting(name) {
  return fields.find((field) => field.name === name)?.value ?? "";
}

/** @returns {Record<string, number>} As fields of a request. */
export function sampling() {
  const given = numeric.filter((field) => field.value.trim() !== "");
  const wrong = given.find((field) => field.validity.customError);
  if (wrong) throw new Problem(`${wrong.validationMessage} Correct it under Settings.`);
  return Object.fromEntries(given.map((field) => [field.name, numberIn(field)]));
}

/**
 * @param {HTMLInputElement} field
 * @returns {number} NaN unless it is written as the field allows.
 */
function numberIn({ value, inputMode }) {
  const form = inputMode === "decimal" ? /^(\d+[.,]?\d*|[.,]\d+)(e-?\d+)?$/i : /^\d+$/;
  return form.test(value.trim()) ? Number(value.replace(",", ".")) : NaN;
}

/**
 * @param {HTMLInputElement} field
 * @returns {void}
 */
function validate(field) {
  const number = numberIn(field);
  const { least = "0", most } = field.dataset;
  const isValid = field.value.trim() === "" || (number >= Number(least) && number <= Number(most ?? Number.MAX_SAFE_INTEGER));
  const kind = field.inputMode === "decimal" ? "a number" : "a whole number in plain digits,";
  const name = field.labels?.[0].textContent?.split(",")[0].trim();
  field.setCustomValidity(isValid ? "" : `${name} must be ${kind} from ${least} ${most ? `to ${most}` : "up"}.`);
}

/**
 * @param {Record<string, unknown>} defaults
 * @returns {void}
 */
export function showDefaults(defaults) {
  for (const field of numeric) {
    const value = defaults[field.name];
    if (typeof value === "number" && value >= 0 && field.name !== "seed") {
      field.placeholder = String(Number(value.toPrecision(6)));
    }
  }
}

/**
 * Only a field that is changed is stored, so no tab writes old values over another's.
 * @param {() => void} onChange
 * @returns {void}
 */
export function startSettings(onChange) {
  const apply = () => {
    numeric.forEach(validate);
    document.documentElement.dataset.theme = setting("theme");
  };
  const fill = () => {
    const stored = read(KEY) ?? {};
    for (const field of fields) field.value = stored[field.name] ?? "";
    apply();
  };
  fill();
  addEventListener("storage", ({ key }) => {
    if (key !== KEY) return;
    const before = setting("key");
    fill();
    if (setting("key") !== before) onChange();
  });
  form.oninput = ({ target }) => {
    const { name, value } = /** @type {HTMLInputElement} */ (target);
    write(KEY, { ...read(KEY), [name]: value });
    apply();
  };
  find("#reset", HTMLElement).onclick = () => {
    write(KEY, { key: setting("key") });
    fill();
  };
  dialog.onclose = onChange;
  find("#open-settings", HTMLElement).onclick = () => dialog.showModal();
}
