// The dialog, and its form for choosing a model.

import { Inquiry } from "./inquiry.js";
import { requireFit } from "./models.js";
import { humanBytes } from "./package/errors.js";
import { find } from "./page/dom.js";
import { FIRST, LARGER, suggestionButtons } from "./suggestions.js";

/** @import { Models } from "./models.js" */
/** @import { State } from "./state.js" */

const dialog = find("#models", HTMLDialogElement);
const [source, files] = ["#source", "#files"].map((selector) => find(selector, HTMLInputElement));
const device = find("#device", HTMLSelectElement);
const [activity, download, running, adapter] = ["#activity", "#download", "#running", "#adapter"].map((selector) => find(selector, HTMLElement));

export class Picker {
  #models;
  #fit = new Inquiry(find("#fit", HTMLElement));

  /** @param {Models} models */
  constructor(models) {
    this.#models = models;
    find("#open-models", HTMLElement).onclick = () => this.#open();
    find("#close-models", HTMLElement).onclick = () => dialog.close();
    dialog.onclose = () => dialog.open || find("#notice", HTMLElement).before(activity);
    find("#suggestions", HTMLElement).append(...suggestionButtons([FIRST, ...LARGER], (name) => this.offer(name)));
    find("#choose", HTMLElement).onsubmit = (event) => {
      event.preventDefault();
      this.#check();
    };
    source.oninput = () => this.#forgetCheck();
    device.oninput = () => {
      this.#forgetCheck();
      models.setDevice(device.value === "gpu" ? "gpu" : "cpu");
    };
    download.onclick = () => this.#choose(source.value.trim());
    files.onchange = () => {
      if (files.files?.length) this.#choose([...files.files]);
      files.value = "";
    };
    let before = models.state;
    models.watch((state) => {
      draw(state);
      const hasArrived = before.task && !state.task && state.loaded && !state.note && !state.problem;
      if (hasArrived && find("#report", HTMLElement).hidden) dialog.close();
      before = state;
    });
  }

  /**
   * Opens the dialog with a model's name in it, and checks that model.
   * @param {string} name Empty for the visitor to enter one.
   * @returns {void}
   */
  offer(name) {
    this.#open();
    this.#forgetCheck();
    source.value = name;
    if (name) this.#check();
    else source.focus();
  }

  /** @returns {void} */
  #open() {
    if (dialog.open) return;
    // The page behind it is inert, so a download could not be cancelled there.
    find("#models-title", HTMLElement).after(activity);
    dialog.showModal();
  }

  /**
   * @param {string | File[]} wanted
   * @returns {void}
   */
  #choose(wanted) {
    this.#forgetCheck();
    this.#models.choose(wanted);
  }

  /** @returns {void} */
  #forgetCheck() {
    this.#fit.clear();
    download.hidden = true;
  }

  /** @returns {void} */
  #check() {
    const { device } = this.#models.state;
    download.hidden = true;
    this.#fit.ask("Reading the model's header…", async (signal) => {
      const fit = await requireFit(source.value, { device, signal });
      download.textContent = fit.downloadBytes > 0 ? `Download ${humanBytes(fit.downloadBytes)} and load` : "Load";
      download.hidden = false;
      const memory = `${humanBytes(fit.memoryBytes)} of memory for a context of ${fit.context} tokens`;
      if (device === "cpu") return `${fit.name} fits. It needs ${memory}.`;
      return `${fit.name} fits the GPU's limits. It needs ${memory}; browsers do not tell how much is free.`;
    }).then(() => download.scrollIntoView({ block: "nearest" }));
  }
}

/**
 * @param {State} state
 * @returns {void}
 */
function draw({ gpu, loaded, device: chosen }) {
  running.textContent = loaded ? `${loaded.model.name} runs on the ${loaded.model.device.startsWith("gpu") ? "GPU" : "CPU"}.` : "";
  device.options[0].disabled = !gpu;
  if (device.value !== chosen) device.value = chosen;
  if (!gpu) adapter.textContent = "This browser has no WebGPU, or it is turned off. Small models can still run on the CPU.";
  else if (gpu.software) adapter.textContent = `This browser's WebGPU is only software (${gpu.name}), so the CPU is faster.`;
  else adapter.textContent = `GPU: ${gpu.name}.`;
}
