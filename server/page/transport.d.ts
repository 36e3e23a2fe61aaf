import type { Said } from "./chat.js";

/** All that the page needs of a model, wherever it runs. A failure is a `Problem`. */
export interface Transport {
  /** Gives nothing if there is no model, and the transport's own part of the page says why. */
  describe(): Promise<Description | undefined>;
  /** Streams one reply. Aborting the signal ends it with an error. */
  chat(request: ChatRequest, signal: AbortSignal): AsyncIterable<Chunk>;
  /** Parses a reply's Markdown. It needs no model. */
  markup(text: string): Promise<Parsed>;
}

export interface Parsed {
  /** An item of a top-level list is a block of its own, and names its list. */
  blocks: { node: MarkupNode; list?: "ol" | "ul" }[];
  /** How many of the blocks no further text can change, and how long their text is. */
  settled: { blocks: number; length: number };
  /** Of a code block that is open where the text ends. */
  fence: { mark: string; indent: number } | null;
}

export type MarkupNode = string | { tag: string; attributes?: Record<string, string>; children: MarkupNode[] };

export interface Description {
  name: string;
  /** Only a model for `generation` can chat. */
  purpose: "generation" | "embedding" | "reranking";
  seesImages: boolean;
  /** The most tokens of a chat and its reply together. */
  context: number;
  /** The sampling settings that apply where a request gives none. */
  defaults: Record<string, unknown>;
}

/** As for OpenAI's chat completions. */
export interface ChatRequest {
  messages: Said[];
  [setting: string]: unknown;
}

export interface Chunk {
  choices?: { delta?: { content?: string | null; reasoning_content?: string | null }; finish_reason?: string | null }[];
  timings?: { cache_n: number; prompt_n: number; predicted_n: number; predicted_per_second: number };
}
