// Models give the native command's tokens.

import assert from "node:assert/strict";
import { closeSync, openSync, readdirSync, readFileSync, writeSync } from "node:fs";
import { join } from "node:path";

import { DEFAULT_LIMITS, MODELS, SMOLLM2, WITHOUT_SMOLLM2, filesIn, inBrowser, nativeGreedy, sconce, scratch, smollm2Folder } from "./harness.js";

const answers = (name) => JSON.parse(readFileSync(join(MODELS, name, "answers.json"))).cases;
const DEVICES = { gpu: /^gpu (?!.*baseline)/, cpu: /^cpu \(simd128/ };

for (const name of readdirSync(MODELS).filter((name) => !name.includes("."))) {
  for (const [device, way] of [["gpu", "GGUF by URL on the GPU"], ["cpu", "local files on the CPU"]]) {
    inBrowser(`${name}, as ${way}`, async ({ page, host }) => {
      const file = readdirSync(join(MODELS, name)).find((file) => file.endsWith(".gguf"));
      host.folders.gguf = join(MODELS, name);
      await page.setInputFiles("input", filesIn(join(MODELS, name, "folder")));
      const [{ prompt, tokens }] = answers(name).toSorted((a, b) => b.prompt.length - a.prompt.length);
      const expected = nativeGreedy(join(MODELS, name, file), prompt, tokens.length);
      assert.deepEqual(expected, tokens);
      const source = device === "gpu" ? `/files/gguf/${file}` : undefined;
      const run = await page.evaluate(([source, ...rest]) => greedy(source ?? chosen(), ...rest), [source, { device }, [prompt], tokens.length]);
      assert.match(run.device, DEVICES[device]);
      assert.deepEqual([run.warnings, run.tokens], [[], [expected]]);
    }, { prelude: DEFAULT_LIMITS, slow: device === "gpu" && name !== "llama3" });
  }
}

for (const [device, quantization] of [["gpu"], ["cpu"], ["cpu", "Q8_0"]]) {
  inBrowser(`SmolLM2 by its hub name, ${quantization ?? "as it is"} on ${device}`, async ({ page, host }) => {
    host.folders[SMOLLM2.split("/")[1]] = smollm2Folder();
    const flags = quantization ? ["--quant", quantization] : [];
    const native = JSON.parse(sconce("run", "-m", SMOLLM2, "Name a planet.", "-sys", "Be brief.", "-n", 8, "--temp", 0, "--device", "cpu", "--json", ...flags));
    const [reply, used] = await page.evaluate(async ([name, options]) => {
      const model = await api.load(name, options);
      const messages = [{ role: "system", content: "Be brief." }, { role: "user", content: "Name a planet." }];
      return [await model.chat.completions.create({ messages, max_tokens: 8, temperature: 0, logprobs: true }).finally(model.close), model.device];
    }, [SMOLLM2, { device, quantization }]);
    assert.match(used, DEVICES[device]);
    assert.deepEqual(reply.choices[0].logprobs.content.map(({ id }) => id), native.tokens);
    assert.deepEqual([reply.choices[0].message.content, reply.usage.prompt_tokens], [native.text, native.prompt_tokens.length]);
  }, { prelude: DEFAULT_LIMITS, slow: device === "gpu", skip: WITHOUT_SMOLLM2 });
}

for (const device of ["cpu", "gpu"]) {
  inBrowser(`a picture gets transformers' answer on ${device}`, async ({ page }) => {
    const tower = "tests/fixtures/towers/qwen3_vl";
    const [{ messages: [{ content: [picture, question] }], tokens }] = JSON.parse(readFileSync(join(tower, "answers.json"))).cases;
    const url = `data:image/png;base64,${readFileSync(join("tests/fixtures/images", picture.name), "base64")}`;
    const messages = [{ role: "user", content: [{ type: "image_url", image_url: { url } }, question] }];
    await page.setInputFiles("input", filesIn(join(tower, "folder")));
    const [seesImages, reply] = await page.evaluate(async ([device, request]) => {
      const model = await api.load(chosen(), { device });
      return [model.seesImages, await model.chat.completions.create(request).finally(model.close)];
    }, [device, { messages, max_tokens: tokens.length, temperature: 0, logprobs: true }]);
    assert.deepEqual([seesImages, reply.choices[0].logprobs.content.map(({ id }) => id)], [true, tokens]);
  }, { prelude: DEFAULT_LIMITS, slow: device === "gpu" });
}

const GAP = 2 ** 32 + 2 ** 20;

/** A sparse file: `head`, a gap of over 4 GiB, and `tail`. */
function withGap(path, head, tail) {
  const file = openSync(path, "w");
  writeSync(file, head);
  writeSync(file, tail, 0, tail.length, head.length + GAP);
  closeSync(file);
  return path;
}

function ggufWithGap(source, path) {
  const bytes = readFileSync(source);
  let end = 0;
  for (const { name } of JSON.parse(sconce("inspect", source, "--json")).tensors) {
    const length = Buffer.alloc(8);
    length.writeUInt32LE(name.length);
    const dimensions = bytes.indexOf(Buffer.concat([length, Buffer.from(name)])) + 8 + name.length;
    const offset = dimensions + 4 + 8 * bytes.readUInt32LE(dimensions) + 4;
    bytes.writeBigUInt64LE(bytes.readBigUInt64LE(offset) + BigInt(GAP), offset);
    end = Math.max(end, Math.ceil((offset + 8) / 32) * 32);
  }
  return withGap(path, bytes.subarray(0, end), bytes.subarray(end));
}

function safetensorsWithGap(source, path) {
  const bytes = readFileSync(source);
  const end = 8 + bytes.readUInt32LE(0);
  const header = JSON.parse(bytes.subarray(8, end));
  for (const entry of Object.values(header)) entry.data_offsets &&= entry.data_offsets.map((offset) => offset + GAP);
  // The format allows no gap, but a model may ignore its vision tower.
  header["vision_tower.filler"] = { dtype: "F32", shape: [GAP / 4096, 1024], data_offsets: [0, GAP] };
  const head = Buffer.from(" ".repeat(8) + JSON.stringify(header));
  head.writeBigUInt64LE(BigInt(head.length - 8));
  return withGap(path, head, bytes.subarray(end));
}

inBrowser("weights that lie beyond 4 GiB", async ({ page, context }) => {
  const folder = scratch(context);
  const model = join(MODELS, "gemma3");
  const [{ prompt, tokens }] = answers("gemma3");
  for (const files of [
    [ggufWithGap(join(model, "model.gguf"), join(folder, "model.gguf"))],
    [safetensorsWithGap(join(model, "folder/model.safetensors"), join(folder, "model.safetensors")), join(model, "folder/config.json")],
  ]) {
    await page.setInputFiles("input", files);
    const run = await page.evaluate((rest) => greedy(chosen(), ...rest), [{ device: "gpu" }, [prompt], tokens.length]);
    assert.match(run.device, DEVICES.gpu);
    assert.deepEqual([run.warnings, run.tokens], [[], [tokens]]);
  }
}, { slow: true });

inBrowser("the weights of a model on the GPU stay out of WebAssembly's memory", async ({ page, context }) => {
  const file = join(scratch(context), "model.gguf");
  sconce("bench", "--synthetic", "llama-3.2-1b:Q4_0", "--layers", 4, "--save", file);
  await page.setInputFiles("input", file);
  const [device, bytes, size] = await page.evaluate(async () => {
    const model = await api.load(chosen(), { device: "gpu", context: 64 });
    return [model.device, await model.wasmBytes(), chosen()[0].size];
  });
  assert.match(device, DEVICES.gpu);
  context.diagnostic(`${bytes} bytes for a file of ${size}`);
  assert.ok(bytes < size / 4);
}, { prelude: DEFAULT_LIMITS, slow: true });

inBrowser("each family's tokenizer restores runs of a million characters", async ({ page }) => {
  for (const family of ["gemma3", "gemma4", "llama2", "llama3", "mistral", "qwen2", "smollm"]) {
    // Any weights will do.
    await page.setInputFiles("input", [...filesIn(`${MODELS}/llama2/folder`), `tests/fixtures/text/${family}/tokenizer.json`]);
    const lengths = await page.evaluate(async () => {
      const model = await api.load(chosen(), { device: "cpu" });
      const lengths = [];
      // The `x` keeps a run of spaces apart from the one that SentencePiece puts first.
      for (const text of ["A", " ", "\n", "^"].map((character) => `x${character.repeat(1e6)}`)) {
        const restored = await model.detokenize(await model.tokenize(text));
        lengths.push(restored === text ? "equal" : restored.length);
      }
      model.close();
      return lengths;
    });
    assert.deepEqual(lengths, Array(4).fill("equal"), family);
  }
});
