// The worker: it loads one model, or answers one question.

import { isNamed, totalSize } from "../cache.js";
import init, { doctor, listen, Session } from "../engine/engine.js";
import { check } from "./check.js";
import { withFiles } from "./files.js";
import { remote } from "./remote.js";
import { Runner } from "./runner.js";

/** @import { Call, Failure, Report, Step, Update, Wanted } from "../messages.js" */

const PROGRESS_INTERVAL_MS = 100;
const QUOTA = "The browser has no room left for this model. Delete a stored one or free some disk, and the download will go on from where it stopped.";

/** @type {(report: Report) => void} */
const report = (report) => postMessage(report);

/** @type {string[] | undefined} The engine's notes, until the model has loaded. */
let notes = [];

const started = init().then((engine) => {
  listen(
    (/** @type {string} */ message, /** @type {boolean} */ isNote) => (isNote ? notes?.push(message) : report({ warning: message })),
    (/** @type {string} */ crash) => report({ crash }),
  );
  return engine;
});

/** @type {Runner | undefined} */
let runner;

/** @type {Record<string, (argument: any, emit: (chunk: unknown) => void) => Promise<unknown>>} */
const METHODS = {
  check,
  wasmBytes: async () => (await started).memory.buffer.byteLength,

  async doctor(device, emit) {
    /** @type {unknown[]} */
    const results = [];
    await doctor(device, (/** @type {string} */ json) => {
      const result = JSON.parse(json);
      results.push(result);
      emit(result);
    });
    return results;
  },

  /** @param {Wanted} wanted */
  async download(wanted, emit) {
    (await open(wanted, throttled(emit), () => {})).session.free();
  },

  /** @param {Wanted} wanted */
  async load(wanted, emit) {
    const tell = throttled(emit);
    let loaded = 0;
    let total = 0;
    /** @param {number} bytes */
    const onRead = (bytes) => total > 0 && tell({ phase: "load", loaded: (loaded = Math.min(loaded + bytes, total - 1)), total });
    const { session, bytes } = await open(wanted, tell, onRead);
    total = bytes;
    const props = { ...JSON.parse(await session.load()), notes };
    notes = undefined;
    tell({ phase: "load", loaded: total, total });
    total = 0;
    runner = new Runner(session, (updates) => report({ updates }), failure);
    return { ...props, source: typeof wanted.source === "string" ? remote(wanted.source, wanted).source : undefined };
  },
};

/**
 * Downloads what is missing, and checks the files.
 * @param {Wanted} wanted
 * @param {(step: Step) => void} tell
 * @param {(bytes: number) => void} onRead
 * @returns {Promise<{ session: Session, bytes: number }>}
 */
function open(wanted, tell, onRead) {
  return withFiles(
    wanted,
    { onWait: () => tell("wait"), onProgress: (loaded, total) => tell({ phase: "download", loaded, total }) },
    (name, names, blobs) => ({ session: new Session(name, names, blobs, wanted.settings, onRead), bytes: totalSize(blobs) }),
  );
}

/**
 * Leaves out progress that comes too soon, but for a phase's end.
 * @param {(step: Step) => void} emit
 * @returns {(step: Step) => void}
 */
function throttled(emit) {
  let last = -Infinity;
  return (step) => {
    if (step !== "wait") {
      if (step.loaded < step.total && performance.now() - last < PROGRESS_INTERVAL_MS) return;
      last = performance.now();
    }
    emit(step);
  };
}

/**
 * @param {any} error
 * @returns {Failure}
 */
function failure(error) {
  if (isNamed(error, "QuotaExceededError")) return { code: "quota", message: QUOTA };
  if (error instanceof DOMException) return { code: "storage", message: `The browser's storage failed (${error.message}). Try again.` };
  if (typeof error?.code === "string") return { code: error.code, message: error.message, param: error.param };
  report({ crash: String(error) });
  return { code: "crashed", message: String(error) };
}

onmessage = async (/** @type {MessageEvent<Call>} */ { data: { id, method, argument } }) => {
  if (method === "cancel") return runner?.cancel(id);
  if (method === "submit") return runner?.submit(id, argument.route, argument.body);
  /** @type {(update: Update) => void} */
  const tell = (update) => report({ updates: [[id, update]] });
  try {
    await started;
    tell({ done: await METHODS[method](argument, (chunk) => tell({ chunk })) });
  } catch (error) {
    tell({ error: failure(error) });
  }
};

// A trap, such as from a lack of memory, leaves the engine's promises pending for ever.
addEventListener("unhandledrejection", (event) => report({ crash: String(event.reason) }));
