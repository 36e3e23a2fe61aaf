// The site's state, and every way in which it changes.

import { messageOf, warningOf } from "./failures.js";
import { holdInUse } from "./in-use.js";
import { adapter, check, deleteCached, download, listCached, load, SconceError, watchCached } from "./package/index.js";
import { read, write } from "./page/local.js";
import { Problem } from "./page/problems.js";

/** @import { CachedModel, Fit, LoadOptions, Model } from "./package/index.js" */
/** @import { Choice, State, Task } from "./state.js" */

const KEY = "sconce.model";

export class Models {
  /** @type {Readonly<State>} */
  state = { isReady: false, device: "cpu", stored: [], users: 0, note: "", problem: "" };
  /** @type {Set<(state: State) => void>} */
  #watchers = new Set();
  #onModel;
  #controller = new AbortController();
  /** The last task. Each begins once the one before has put things in order. */
  #queue = Promise.resolve();
  #listings = 0;
  #releaseInUse = () => {};

  /** @param {() => void} onModel Hears that another model answers, or none. */
  constructor(onModel) {
    this.#onModel = onModel;
    watchCached(() => this.#list());
    this.#start();
  }

  /**
   * @param {(state: State) => void} draw Called now, and after every change.
   * @returns {void}
   */
  watch(draw) {
    this.#watchers.add(draw);
    draw(this.state);
  }

  /**
   * @param {Choice["device"]} device
   * @returns {void}
   */
  setDevice(device) {
    this.#set({ device });
  }

  /** @returns {void} */
  dismiss() {
    this.#set({ note: "", problem: "" });
  }

  /** @returns {void} */
  cancel() {
    this.#controller.abort();
  }

  /**
   * Makes `source` the model that answers, in place of any that is on its way.
   * @param {Choice["source"]} source
   * @returns {Promise<void>}
   */
  choose(source) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    const choice = { source, device: this.state.device };
    const name = nameOf(source);
    this.#set({ task: { name, phase: "start" }, note: "", problem: "" });
    return (this.#queue = this.#queue.then(async () => {
      /** @type {Partial<State>} */
      let outcome = {};
      try {
        await this.#switchTo(choice, signal);
      } catch (error) {
        outcome = signal.aborted ? { note: `You cancelled ${name}.` } : { problem: messageOf(error) };
      }
      await this.#list();
      if (signal === this.#controller.signal) this.#set({ task: undefined, ...outcome });
    }));
  }

  /**
   * @param {CachedModel} stored
   * @returns {Promise<void>}
   */
  async delete({ id, source }) {
    try {
      await deleteCached(id);
      if (read(KEY)?.source === source) write(KEY, null);
    } catch (error) {
      this.#set({ problem: messageOf(error) });
    }
  }

  /**
   * The model that answers, which is not replaced until it is given back. Waits for one that is on its way.
   * @param {AbortSignal} signal
   * @returns {Promise<{ model: Model, giveBack: () => void }>}
   */
  async borrow(signal) {
    await this.#until(({ isReady, loaded, task }) => Boolean(loaded) || (isReady && !task), signal);
    if (!this.state.loaded) throw new Problem("No model is loaded. Choose one under Models, and try again.");
    this.#set({ users: this.state.users + 1 });
    return { model: this.state.loaded.model, giveBack: () => this.#set({ users: this.state.users - 1 }) };
  }

  /**
   * After some failures of a call, no other can succeed.
   * @param {Model} model
   * @param {unknown} error
   * @returns {void}
   */
  dropIfBroken(model, error) {
    if (model !== this.state.loaded?.model || !(error instanceof SconceError)) return;
    if (["crashed", "unreadable"].includes(error.code)) this.#replace(undefined);
  }

  /** @returns {Promise<void>} */
  async #start() {
    const [gpu, stored] = await Promise.all([adapter().catch(() => undefined), listCached().catch(() => [])]);
    const last = read(KEY);
    this.#set({ gpu, stored, device: gpu && (last?.device ?? (gpu.software ? "cpu" : "gpu")) === "gpu" ? "gpu" : "cpu" });
    if (typeof last?.file === "string") {
      this.#set({ note: `You last used your own file ${last.file}, which a page cannot open by itself. Open it again, or choose another model.` });
    } else if (typeof last?.source === "string" && !this.state.task) {
      if (this.#isStored(last.source)) this.choose(last.source);
      else this.#set({ note: `You last used ${last.source}, but this browser does not have all of it. Download it again, or choose another model.` });
    }
    this.#set({ isReady: true });
  }

  /**
   * @param {Choice} choice
   * @param {AbortSignal} signal
   * @returns {Promise<void>}
   */
  async #switchTo(choice, signal) {
    const { source, device } = choice;
    /** @type {(step: Omit<Task, "name">) => void} */
    const onStep = (step) => void (signal.aborted || this.#set({ task: { name: nameOf(source), ...step } }));
    /** @type {LoadOptions} */
    const options = { device, signal, onProgress: onStep, onWait: () => onStep({ phase: "tab" }) };
    const untilUnused = () => {
      if (this.state.users > 0) onStep({ phase: "users" });
      return this.#until(({ users }) => users === 0, signal);
    };
    /** @type {Choice | undefined} */
    let displaced;
    // No browser tells whether the GPU can hold both. So the old one goes first, once little can fail any more.
    if (device === "gpu" && this.state.loaded?.device === "gpu") {
      await requireFit(source, options);
      await download(source, options);
      await untilUnused();
      displaced = this.state.loaded;
      onStep({ phase: "load" });
      this.#replace(undefined);
    }
    /** @type {State["loaded"]} */
    let loaded;
    try {
      loaded = await this.#load(choice, options);
      await untilUnused();
    } catch (error) {
      loaded?.model.close();
      if (displaced) await this.#restore(displaced);
      throw error;
    }
    write(KEY, loaded.model.source ? { source: loaded.model.source, device } : { file: nameOf(source), device });
    this.#replace(loaded);
  }

  /**
   * @param {Choice} choice
   * @param {LoadOptions} [options]
   * @returns {Promise<NonNullable<State["loaded"]>>}
   */
  async #load({ source, device }, options) {
    const model = await load(source, { ...options, device, onWarning: (warning) => this.#set({ note: warningOf(warning) }) });
    // Under the name that the cache lists it by.
    return { source: model.source ?? source, device, model };
  }

  /**
   * @param {Choice} choice
   * @returns {Promise<void>}
   */
  async #restore(choice) {
    if (!this.#isStored(choice.source)) return;
    const name = nameOf(choice.source);
    this.#set({ task: { name, phase: "restore" } });
    try {
      this.#replace(await this.#load(choice));
    } catch (error) {
      this.#set({ note: `${name} could not be loaded again. ${messageOf(error)}` });
    }
  }

  /**
   * @param {State["loaded"]} loaded
   * @returns {void}
   */
  #replace(loaded) {
    this.state.loaded?.model.close();
    this.#releaseInUse();
    if (loaded?.model.source) this.#releaseInUse = holdInUse(loaded.model.source);
    this.#set({ loaded });
    this.#onModel();
  }

  /**
   * Reads the stored models again, and lets go of one that any tab has deleted.
   * @returns {Promise<void>}
   */
  async #list() {
    const turn = ++this.#listings;
    const { loaded } = this.state;
    const stored = await listCached().catch(() => undefined);
    if (!stored || turn !== this.#listings) return;
    this.#set({ stored });
    if (!loaded || loaded !== this.state.loaded || this.#isStored(loaded.source)) return;
    this.#replace(undefined);
    this.#set({ note: `${nameOf(loaded.source)} was deleted, so no model is loaded.` });
  }

  /**
   * @param {Choice["source"]} source
   * @returns {boolean} Whether it loads without a download.
   */
  #isStored(source) {
    return typeof source !== "string" || this.state.stored.some((model) => model.complete && model.source === source);
  }

  /**
   * @param {Partial<State>} change
   * @returns {void}
   */
  #set(change) {
    this.state = { ...this.state, ...change };
    for (const watcher of this.#watchers) watcher(this.state);
  }

  /**
   * @param {(state: State) => boolean} condition
   * @param {AbortSignal} signal
   * @returns {Promise<void>}
   */
  async #until(condition, signal) {
    while (!signal.aborted && !condition(this.state)) {
      let wake = () => {};
      await new Promise((resolve) => {
        this.#watchers.add((wake = () => resolve(undefined)));
        signal.addEventListener("abort", wake);
      });
      this.#watchers.delete(wake);
      signal.removeEventListener("abort", wake);
    }
    signal.throwIfAborted();
  }
}

/**
 * @param {Choice["source"]} source
 * @param {LoadOptions} options
 * @returns {Promise<Fit & { fits: true }>}
 */
export async function requireFit(source, options) {
  const fit = await check(source, options);
  if (!fit.fits) throw new Problem(`${fit.name} does not fit: ${fit.reason}.`);
  return fit;
}

/**
 * @param {Choice["source"]} source
 * @returns {string}
 */
function nameOf(source) {
  if (typeof source === "string") return source;
  const names = source.map(({ name }) => name).sort();
  return names.find((name) => /\.(gguf|safetensors)$/.test(name) && !/mmproj/i.test(name)) ?? names[0];
}
