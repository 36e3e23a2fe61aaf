import type { Progress } from "./index.js";

/** What `load`, `download` and `check` tell the worker. */
export interface Wanted {
  source: string | File[];
  /** What a relative URL starts from. */
  base: string;
  hub: string;
  token?: string;
  /** JSON, for web/src/settings.rs. */
  settings: string;
}

/** What `load` and `download` hear on their way. */
export type Step = Progress | "wait";

export interface Call {
  id: number;
  method: string;
  argument?: any;
}

export interface Failure {
  code: string;
  message: string;
  param?: string | null;
}

/** A call hears any number of `chunk`s, and then `done` or `error`. */
export type Update = { chunk: unknown } | { done: unknown } | { error: Failure };

export type Report = { updates: [number, Update][] } | { warning: string } | { crash: string };

export interface RemoteFile {
  name: string;
  url: string;
  size: number;
  /** Changes when the file does. */
  version: string;
  sha256?: string;
}

/** `manifest.json`, in a cached model's folder. The files lie beside it, named by their index. */
export interface Manifest {
  version: 1;
  source: string;
  files: RemoteFile[];
  /** Set once every file is whole and the model has opened. */
  complete: boolean;
}
