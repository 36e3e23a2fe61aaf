// "Check my GPU" and "Measure", which give text to paste into a report.

import { Inquiry } from "./inquiry.js";
import { measure } from "./measure.js";
import { doctor } from "./package/index.js";
import { copyButton, find } from "./page/dom.js";
import { Problem } from "./page/problems.js";

/** @import { Models } from "./models.js" */
/** @import { Diagnosis } from "./package/index.js" */
/** @import { State } from "./state.js" */

const [report, text] = ["#report", "#report pre"].map((selector) => find(selector, HTMLElement));

/**
 * @param {Models} models
 * @returns {void}
 */
export function startReports(models) {
  const inquiry = new Inquiry(find("#finding", HTMLElement));
  const measureButton = find("#measure", HTMLButtonElement);
  report.append(copyButton(() => text.textContent ?? ""));
  find("#doctor", HTMLElement).onclick = () => {
    const doing = `Testing the kernels on the ${models.state.device.toUpperCase()}. This can take some minutes…`;
    inquiry.ask(doing, (signal) => diagnose(models.state, signal));
  };
  measureButton.onclick = () => inquiry.ask("Measuring…", (signal) => time(models, signal));
  // A reply that runs meanwhile would spoil the figures.
  models.watch(({ loaded, users }) => (measureButton.disabled = !loaded || users > 0));
}

/**
 * @param {State} state
 * @returns {void}
 */
function begin({ gpu }) {
  report.hidden = false;
  text.textContent = "";
  add([`browser:  ${navigator.userAgent}`, `adapter:  ${gpu ? `${gpu.name}${gpu.software ? " (software)" : ""}` : "none"}`]);
}

/**
 * @param {string[]} lines
 * @returns {void}
 */
function add(lines) {
  text.append(`${lines.join("\n")}\n`);
  report.scrollIntoView({ block: "nearest" });
}

/**
 * @param {State} state
 * @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
async function diagnose(state, signal) {
  const { gpu, device } = state;
  begin(state);
  /** @param {Diagnosis} result */
  const onResult = ({ device, passed, faults }) =>
    add(["", device, ...faults.map((fault) => `FAILED ${fault}`), `${passed} passed, ${faults.length} failed`]);
  const results = await doctor({ device, signal, onResult });
  const subject = device === "cpu" ? "the CPU" : `${gpu?.software ? "a GPU that is only software" : "the GPU"} (${gpu?.name})`;
  if (results.some(({ faults }) => faults.length > 0)) {
    throw new Problem(`A kernel is wrong on ${subject}. Update the browser and the driver, or paste the text below into a bug report.`);
  }
  const verdict = `All ${results.reduce((sum, { passed }) => sum + passed, 0)} tests of the kernels passed on ${subject}.`;
  if (device === "gpu") return verdict;
  return `${gpu ? "The GPU was not checked, as “Run on” names the CPU" : "No GPU was checked, as this browser offers none"}. ${verdict}`;
}

/**
 * @param {Models} models
 * @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
async function time(models, signal) {
  const { model, giveBack } = await models.borrow(signal);
  try {
    begin(models.state);
    add([`model:    ${model.name}`, `device:   ${model.device}`, ...model.notes.map((note) => `engine:   ${note}`)]);
    add(await measure(model, model.device.startsWith("gpu") && !models.state.gpu?.software, signal));
    return "Measured. Copy the text below into your report.";
  } catch (error) {
    models.dropIfBroken(model, error);
    throw error;
  } finally {
    giveBack();
  }
}
