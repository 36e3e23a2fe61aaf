/**
 * A hub name (`owner/name` or `owner/name:QUANT`), the URL of a GGUF file or of its first shard, or local files: one
 * GGUF file, its shards, or the files of a Hugging Face folder. Those in its subfolders come from an input with
 * `webkitdirectory`, or have their path as their name.
 */
export type ModelSource = string | URL | File | Iterable<File>;

/** `auto` takes the GPU, unless there is none or only a software one. */
export type Device = "auto" | "gpu" | "cpu";

export interface Abortable {
  /** Aborting it rejects the call with the signal's reason. */
  signal?: AbortSignal;
}

export interface LoadOptions extends Abortable {
  device?: Device;
  /** Tokens of prompt and reply together, which calls that run at once share. By default 4,096. */
  context?: number;
  /** Calls that run at once, by default 2. Others wait. */
  parallel?: number;
  /** Lets the GPU start on the next token early, which changes no reply. On by default. */
  overlap?: boolean;
  /** Quantizes an F32, F16, BF16 or FP8 model as it loads, such as to `Q8_0`. */
  quantization?: string;
  /** Jinja source that replaces the model's chat template. */
  chatTemplate?: string;
  /** Replaces the pre-tokenizer that a GGUF file names. */
  preTokenizer?: string;
  /** Opens a model with settings that Sconce does not apply, though it may then answer wrongly. */
  ignoreUnknownSettings?: boolean;
  /** The most tokens of an image, for a model where their number varies. */
  imageMaxTokens?: number;
  /** Where hub names are looked up, by default `https://huggingface.co`. */
  hub?: string;
  /** For the hub's private and gated models. It is sent nowhere else, and not stored. */
  token?: string;
  onProgress?: (progress: Progress) => void;
  /** Hears that another call, perhaps in another tab, is downloading or opening this model. This one goes on after it. */
  onWait?: () => void;
  /** Hears of a failed self-test, and of a request's fields that had no effect. By default `console.warn`. */
  onWarning?: (message: string) => void;
}

/** In bytes. A model that is cached or local has no `download` phase. */
export interface Progress {
  phase: "download" | "load";
  loaded: number;
  total: number;
}

/** Downloads a model unless it is cached, and loads it in a worker of its own. */
export function load(source: ModelSource, options?: LoadOptions): Promise<Model>;

/** Downloads a model unless it is cached, and checks its files. It takes nothing of the device. */
export function download(source: ModelSource, options?: LoadOptions): Promise<void>;

/** Says whether `load` would succeed, from the model's header alone. */
export function check(source: ModelSource, options?: LoadOptions): Promise<Fit>;

export type Fit = { name: string; /** What is not cached yet. */ downloadBytes: number } & (
  | { fits: true; device: string; context: number; /** A browser does not tell how much is free. */ memoryBytes: number }
  | { fits: false; reason: string }
);

/** The WebGPU adapter that `load` would use, if there is one. */
export function adapter(): Promise<{ name: string; software: boolean } | undefined>;

/** Tests every kernel against a plain reference. It takes minutes on a slow device. */
export function doctor(options?: Abortable & { device?: Device; onResult?: (result: Diagnosis) => void }): Promise<Diagnosis[]>;

/** For one set of kernels. */
export interface Diagnosis {
  device: string;
  passed: number;
  faults: string[];
}

export function listCached(): Promise<CachedModel[]>;
/** A model that is loaded from it may then fail. */
export function deleteCached(id: string): Promise<void>;
/** Calls `onChange` when any tab adds to the cache or deletes from it. Gives a function that ends this. */
export function watchCached(onChange: () => void): () => void;

export interface CachedModel {
  id: string;
  /** What `load` was given. */
  source: string;
  bytes: number;
  totalBytes: number;
  complete: boolean;
}

export class SconceError extends Error {
  constructor(code: string, message: string, param?: string | null);
  /**
   * `network`, `cors`, `not_found`, `quota`, `storage`, `unreadable`, `invalid_model`, `unsupported`, `device`,
   * `out_of_memory`, `crashed`, `closed`, or a code of the server's, such as `context_length_exceeded`.
   */
  readonly code: string;
  /** The request's field that is at fault. */
  readonly param: string | null;
}

export interface Model {
  readonly name: string;
  /** A call for another purpose is refused, except that a model for `generation` embeds too. */
  readonly purpose: "generation" | "embedding" | "reranking";
  /** Whether messages may have images. */
  readonly seesImages: boolean;
  /** What an `EmbeddingRequest` may have as its `prompt_name`. */
  readonly promptNames: readonly string[];
  /** As `listCached` gives it. Local files have none. */
  readonly source?: string;
  readonly device: string;
  /** What the engine chose as it loaded, such as a GPU's kernels, in order. For people, so the wording may change. */
  readonly notes: readonly string[];
  readonly context: number;
  /** The settings of a request that gives none. */
  readonly defaults: Record<string, unknown>;
  readonly chat: { readonly completions: Endpoint<ChatRequest, ChatCompletion, ChatChunk> };
  readonly completions: Endpoint<CompletionRequest, Completion, Completion>;
  readonly embeddings: { create(request: EmbeddingRequest, options?: Abortable): Promise<Embeddings> };
  rerank(request: RerankRequest, options?: Abortable): Promise<Ranking>;
  tokenize(text: string): Promise<number[]>;
  detokenize(tokens: number[]): Promise<string>;
  /** The size of WebAssembly's memory, which never shrinks. */
  wasmBytes(): Promise<number>;
  /** Ends its calls and its worker, and frees the device. */
  close(): void;
}

export interface Endpoint<Request, Whole, Chunk> {
  create(request: Request & { stream: true }, options?: Abortable): Promise<Stream<Chunk>>;
  create(request: Request & { stream?: false }, options?: Abortable): Promise<Whole>;
}

/** Leaving the loop over it stops the reply. */
export interface Stream<Chunk> extends AsyncIterable<Chunk> {
  readonly controller: AbortController;
}

/** Every field that Sconce's server takes works here too. */
export interface Settings {
  max_tokens?: number;
  max_completion_tokens?: number;
  temperature?: number;
  top_k?: number;
  top_p?: number;
  min_p?: number;
  seed?: number;
  n?: number;
  stop?: string | string[];
  logit_bias?: Record<string, number>;
  response_format?: { type: "text" | "json_object" } | { type: "json_schema"; json_schema: { name?: string; schema: object } };
  stream_options?: { include_usage?: boolean };
  [field: string]: unknown;
}

export interface ChatRequest extends Settings {
  messages: Message[];
  tools?: { type: "function"; function: { name: string; description?: string; parameters?: object } }[];
}

export interface CompletionRequest extends Settings {
  prompt: string | number[];
  /** Adds `tokens` to each choice. */
  return_tokens?: boolean;
}

export interface EmbeddingRequest {
  /** One text or up to 2,048, as strings or as token ids. */
  input: string | string[] | number[] | number[][];
  /** Keeps the first so many values, scaled to length 1 again. */
  dimensions?: number;
  /** Puts one of the model's own prompts before each text. */
  prompt_name?: string;
  /** By default, as the model's files say. */
  pooling?: "mean" | "cls" | "last";
  /** Cuts a text that is too long, which is otherwise an error. */
  truncate?: boolean;
}

export interface Embeddings {
  model: string;
  /** Each has a Euclidean length of 1. */
  data: { index: number; embedding: number[] }[];
  usage: { prompt_tokens: number; total_tokens: number };
}

export interface RerankRequest {
  query: string;
  /** Up to 2,048. */
  documents: string[];
  /** Keeps only so many results. */
  top_n?: number;
  /** Adds its `document` to each result. */
  return_documents?: boolean;
  /** Cuts a query and a document that are too long together, which is otherwise an error. */
  truncate?: boolean;
}

export interface Ranking {
  model: string;
  /** Best first. */
  results: { index: number; relevance_score: number; document?: { text: string } }[];
  usage: { prompt_tokens: number; total_tokens: number };
}

export interface Message {
  /** `system`, `developer`, `user`, `assistant` or `tool`. */
  role: string;
  content?: string | ({ type: "text"; text: string } | { type: "image_url"; image_url: { url: string } })[] | null;
  reasoning_content?: string;
  tool_calls?: ToolCall[];
  tool_call_id?: string;
}

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export interface Envelope<Choice> {
  id: string;
  object: string;
  created: number;
  model: string;
  choices: (Choice & { index: number; finish_reason: "stop" | "length" | "tool_calls" | null; logprobs: unknown })[];
  usage?: { prompt_tokens: number; completion_tokens: number; total_tokens: number };
  /** Repeats the reply. Like `timings`, it comes with a choice's end. */
  seed?: number;
  timings?: { cache_n: number; prompt_n: number; prompt_per_second: number; predicted_n: number; predicted_per_second: number };
}

export type ChatCompletion = Envelope<{ message: Message & { content: string | null } }>;
export type ChatChunk = Envelope<{
  delta: { role?: string; content?: string; reasoning_content?: string; tool_calls?: (ToolCall & { index: number })[] };
}>;
export type Completion = Envelope<{ text: string; tokens?: number[] }>;
