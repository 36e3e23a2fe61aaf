/** All that the page needs of a model, wherever it runs. A failure is an Error that people can read. */
export interface Transport {
  describe(): Promise<Description>;
  /** Streams one reply. Aborting the signal ends it with an error. */
  chat(request: ChatRequest, signal: AbortSignal): AsyncIterable<Chunk>;
}

export interface Description {
  name: string;
  /** The sampling settings that apply where a request gives none. */
  defaults: Record<string, unknown>;
}

/** As for OpenAI's chat completions. */
export interface ChatRequest {
  messages: { role: string; content: string; reasoning_content?: string }[];
  [setting: string]: unknown;
}

export interface Chunk {
  choices?: { delta?: { content?: string | null; reasoning_content?: string | null }; finish_reason?: string | null }[];
  timings?: { predicted_n: number; predicted_per_second: number };
}
