// The dialog that chooses, downloads and loads the model.

import { find } from "./page/dom.js";
import { read, write } from "./page/local.js";
import { humanBytes } from "./package/errors.js";
import { adapter, check, doctor, listCached, load } from "./package/index.js";
import { showStored } from "./stored.js";

/** @import { Device, Diagnosis, Fit, LoadOptions, Model, ModelSource } from "./package/index.js" */

const KEY = "sconce.model";
const dialog = find("#models", HTMLDialogElement);
const [source, files] = ["#source", "#files"].map((selector) => find(selector, HTMLInputElement));
const device = find("#device", HTMLSelectElement);
const progress = find("#progress", HTMLProgressElement);
const [state, problem, download, cancel, diagnosis] = ["#state", "#problem", "#download", "#cancel", "#diagnosis"].map(
  (selector) => find(selector, HTMLElement),
);

export class Picker {
  #onChange;
  /** @type {Model | undefined} */
  #model;
  /** @type {AbortController | undefined} */
  #task;
  /** @type {Promise<unknown>} */
  #loading;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    find("#open-models", HTMLElement).onclick = () => dialog.showModal();
    find("#close-models", HTMLElement).onclick = () => dialog.close();
    find("#doctor", HTMLElement).onclick = () => this.#diagnose();
    find("#choose", HTMLElement).onsubmit = (event) => {
      event.preventDefault();
      this.#check(source.value);
    };
    source.oninput = device.oninput = () => (download.hidden = true);
    download.onclick = () => this.#load(source.value);
    cancel.onclick = () => this.#task?.abort();
    files.onchange = () => {
      if (files.files?.length) this.#load([...files.files]);
      files.value = "";
    };
    addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
    addEventListener("drop", (event) => {
      if (!event.dataTransfer?.files.length) return;
      event.preventDefault();
      this.#load([...event.dataTransfer.files]);
    });
    this.#loading = this.#start();
  }

  /** @returns {Model} */
  model() {
    if (!this.#model) throw new Error("No model is loaded. Choose one under Models.");
    return this.#model;
  }

  /** @returns {Promise<Model>} Waits for one that is on its way. */
  async loaded() {
    await this.#loading;
    return this.model();
  }

  /** @returns {Promise<void>} */
  async #start() {
    const [gpu, last] = [await adapter().catch(() => undefined), read(KEY)];
    let finding = `Models run on this machine, and nothing that you write leaves it. Its GPU: ${gpu?.name}.`;
    if (gpu?.software) finding = `This browser's WebGPU is only software (${gpu.name}), so the CPU is faster.`;
    if (!gpu) finding = "This browser has no WebGPU, or it is turned off. Small models can still run on the CPU.";
    find("#adapter", HTMLElement).textContent = finding;
    device.options[0].disabled = !gpu;
    device.value = gpu && (last?.device ?? (gpu.software ? "cpu" : "gpu")) === "gpu" ? "gpu" : "cpu";
    if (typeof last?.source === "string") source.value = last.source;
    dialog.showModal();
    const stored = await this.#list();
    if (stored.some((model) => model.complete && model.source === last?.source)) await this.#load(source.value);
  }

  /** @returns {ReturnType<typeof listCached>} */
  async #list() {
    const stored = await listCached().catch(() => []);
    showStored(stored, (name) => this.#load((source.value = name)), (deletion) => deletion.catch(complain).then(() => this.#list()));
    return stored;
  }

  /**
   * Runs one task at a time: a new one ends the last.
   * @param {string} doing
   * @param {(options: { signal: AbortSignal, device: Device }) => Promise<string>} work Gives its outcome.
   * @returns {Promise<void>}
   */
  async #run(doing, work) {
    this.#task?.abort();
    const task = (this.#task = new AbortController());
    [state.textContent, problem.textContent] = [doing, ""];
    [download.hidden, cancel.hidden, progress.hidden] = [true, false, false];
    progress.removeAttribute("value");
    if (!dialog.open) dialog.showModal();
    const outcome = await work({ signal: task.signal, device: /** @type {Device} */ (device.value) }).catch((error) => {
      if (task.signal.aborted) return "Cancelled.";
      complain(error);
      if (!dialog.open) dialog.showModal();
      return "";
    });
    await this.#list();
    if (this.#task !== task) return;
    state.textContent = outcome;
    cancel.hidden = progress.hidden = true;
  }

  /**
   * @param {string} name
   * @returns {Promise<void>}
   */
  #check(name) {
    return this.#run("Reading the model's header…", async (options) => {
      const fit = await requireFit(name, options);
      download.textContent = fit.downloadBytes > 0 ? `Download ${humanBytes(fit.downloadBytes)} and load` : "Load";
      download.hidden = source.value !== name;
      const memory = `${humanBytes(fit.memoryBytes)} of memory for a context of ${fit.context} tokens`;
      if (options.device === "cpu") return `${fit.name} fits. It needs ${memory}.`;
      return `${fit.name} fits the GPU's limits. It needs ${memory}; browsers do not tell how much is free.`;
    });
  }

  /**
   * @param {ModelSource} wanted
   * @returns {Promise<void>}
   */
  #load(wanted) {
    return (this.#loading = this.#run("Starting…", async (options) => {
      if (typeof wanted === "string") write(KEY, { source: wanted, device: options.device });
      // A bad choice must not cost the model that works. But the GPU may not hold both.
      if (this.#model) {
        await requireFit(wanted, options);
        this.#model.close();
        this.#model = undefined;
        this.#onChange();
      }
      this.#model = await load(wanted, {
        ...options,
        onWarning: complain,
        onProgress({ phase, loaded, total }) {
          state.textContent = `${phase === "load" ? "Loading" : "Downloading"}: ${humanBytes(loaded)} of ${humanBytes(total)}`;
          progress.value = loaded / total;
        },
      });
      // Under the name that the cache lists it by.
      if (typeof wanted === "string") write(KEY, { source: this.#model.source, device: options.device });
      this.#onChange();
      if (problem.textContent === "") dialog.close();
      return `${this.#model.name} runs on ${this.#model.device}.`;
    }));
  }

  /** @returns {Promise<void>} */
  #diagnose() {
    [diagnosis.hidden, diagnosis.textContent] = [false, `${navigator.userAgent}\n`];
    /** @param {Diagnosis} result */
    const onResult = ({ device, passed, faults }) => {
      diagnosis.append(["", device, ...faults.map((fault) => `FAILED ${fault}`), `${passed} passed, ${faults.length} failed\n`].join("\n"));
    };
    return this.#run("Testing every kernel. This can take some minutes…", async (options) => {
      const results = await doctor({ ...options, onResult });
      if (results.every(({ faults }) => faults.length === 0)) return "Every kernel is right.";
      throw new Error("A kernel is wrong. Update the browser and the driver, or paste the report below into a bug report.");
    });
  }
}

/**
 * @param {ModelSource} wanted
 * @param {LoadOptions} options
 * @returns {Promise<Fit & { fits: true }>}
 */
async function requireFit(wanted, options) {
  const fit = await check(wanted, options);
  if (!fit.fits) throw new Error(`${fit.name} does not fit: ${fit.reason}.`);
  return fit;
}

/**
 * @param {unknown} error
 * @returns {void}
 */
function complain(error) {
  problem.textContent = error instanceof Error ? error.message : String(error);
}
