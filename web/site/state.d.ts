import type { CachedModel, Model } from "./package/index.js";

/** Which model this tab has, and what it is doing. Every view is drawn from this. */
export interface State {
  /** Whether the adapter and the stored models are known yet. */
  isReady: boolean;
  gpu?: { name: string; software: boolean };
  /** Where the next model is to run. */
  device: Choice["device"];
  stored: CachedModel[];
  /** The model that answers. */
  loaded?: Choice & { model: Model };
  /** How many replies and measurements are using it. */
  users: number;
  /** The model that is on its way. */
  task?: Task;
  /** What the visitor should know, though nothing has failed. */
  note: string;
  problem: string;
}

export interface Choice {
  source: string | File[];
  device: "gpu" | "cpu";
}

export interface Task {
  name: string;
  /** `tab` waits for another tab's download, and `users` for the old model's. `restore` loads the old model again. */
  phase: "start" | "tab" | "download" | "users" | "load" | "restore";
  /** In bytes. */
  loaded?: number;
  total?: number;
}
