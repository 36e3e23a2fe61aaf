// A chat model with random weights and a token for each byte. It loads at once, and a `regex` makes it say anything.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const WIDTH = 64;
const VOCABULARY = 257;
const TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";

function weights() {
  const matrices = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
  const shapes = [
    ["embed_tokens", [VOCABULARY, WIDTH]],
    ...matrices.map((name) => [`layers.0.${name}_proj`, [WIDTH, WIDTH]]),
    ...["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"].map((name) => [name, [WIDTH]]),
  ];
  let end = 0;
  let state = 1;
  const entries = shapes.map(([name, shape]) => {
    const data_offsets = [end, (end += 4 * shape.reduce((a, b) => a * b))];
    return [`model.${name}.weight`, { dtype: "F32", shape, data_offsets }];
  });
  const header = Buffer.from(JSON.stringify(Object.fromEntries(entries)));
  const values = Float32Array.from({ length: end / 4 }, () => (state = (state * 48271) % 2147483647) / 2 ** 32 - 0.25);
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(header.length)).buffer), header, Buffer.from(values.buffer)]);
}

function tokenizer() {
  // GPT-2's alphabet, in which the bytes that do not print stand at U+0100 and on.
  let hidden = 256;
  const prints = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  const letters = Array.from({ length: 256 }, (_, byte) => String.fromCodePoint(prints(byte) ? byte : hidden++));
  const bytes = { type: "ByteLevel", add_prefix_space: false, trim_offsets: true, use_regex: true };
  const end = { id: 256, content: "<end>", special: true, single_word: false, lstrip: false, rstrip: false, normalized: false };
  const model = { type: "BPE", vocab: Object.fromEntries(letters.map((letter, id) => [letter, id])), merges: [] };
  return { added_tokens: [end], pre_tokenizer: bytes, decoder: bytes, model };
}

/** A new Hugging Face folder, which lasts as long as the process. */
export function tinyChatModel() {
  const folder = mkdtempSync(join(tmpdir(), "sconce-tiny-"));
  process.once("exit", () => rmSync(folder, { recursive: true }));
  const sizes = { hidden_size: WIDTH, intermediate_size: WIDTH, num_hidden_layers: 1, num_attention_heads: 2, vocab_size: VOCABULARY };
  const texts = {
    "config.json": { model_type: "llama", ...sizes, max_position_embeddings: 32768, tie_word_embeddings: true },
    "tokenizer.json": tokenizer(),
    "tokenizer_config.json": { eos_token: "<end>", chat_template: TEMPLATE },
  };
  for (const [name, json] of Object.entries(texts)) writeFileSync(join(folder, name), JSON.stringify(json));
  writeFileSync(join(folder, "model.safetensors"), weights());
  return folder;
}
