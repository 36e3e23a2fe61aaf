// Embedding models and rerankers give sentence-transformers' answers.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { DEFAULT_LIMITS, inBrowser } from "./harness.js";

const ENCODERS = "tests/fixtures/encoders";
const read = (...path) => JSON.parse(readFileSync(join(ENCODERS, ...path)));
const SAMPLES = read("samples.json");

function assertClose(found, expected, tolerance) {
  assert.deepEqual(found.map((row) => row.length), expected.map((row) => row.length));
  const errors = found.flat().map((value, index) => Math.abs(value - expected.flat()[index]));
  assert.ok(Math.max(...errors) <= tolerance, `an error of ${Math.max(...errors)}`);
}

/** As a visitor chooses a folder, with the folders in it. */
async function chooseFolder(page, name) {
  await page.locator("input").evaluate((input) => (input.webkitdirectory = true));
  await page.setInputFiles("input", join(ENCODERS, name, "folder"));
}

for (const [name, device] of [["bert_dense", "cpu"], ["bert", "gpu"]]) {
  inBrowser(`${name} embeds on ${device}`, async ({ page }) => {
    await chooseFolder(page, name);
    const seen = await page.evaluate(async ([device, { texts, long_text }]) => {
      const model = await api.load(chosen(), { device });
      const embed = async (request) => (await model.embeddings.create(request)).data.map(({ embedding }) => embedding);
      return {
        facts: [model.device.split(" ")[0], model.purpose, model.promptNames.includes("query")],
        plain: await embed({ input: texts }),
        prompted: await embed({ input: texts, prompt_name: "query" }),
        truncated: await embed({ input: long_text, truncate: true }),
        cut: await embed({ input: "lamp", dimensions: 3 }),
        long: await failure(embed({ input: ["lamp", long_text] })),
        chat: await failure(model.chat.completions.create({ messages: [{ role: "user", content: "Hi" }] })),
      };
    }, [device, SAMPLES]);
    const answers = read(name, "answers.json");
    assert.deepEqual(seen.facts, [device, "embedding", true]);
    for (const kind of ["plain", "prompted", "truncated"]) assertClose(seen[kind], answers[kind], answers.tolerance);
    assert.deepEqual([seen.cut[0].length, seen.long.code, seen.long.param], [3, "context_length_exceeded", "input[1]"]);
    assert.match(seen.chat.message, /is an embedding model/);
  }, { prelude: DEFAULT_LIMITS });
}

for (const device of ["cpu", "gpu"]) {
  inBrowser(`a reranker ranks on ${device}`, async ({ page }) => {
    const { query, plain, tolerance } = read("modern_bert_reranker", "answers.json");
    await chooseFolder(page, "modern_bert_reranker");
    const { results } = await page.evaluate(async ([device, request]) => (await api.load(chosen(), { device })).rerank(request), [
      device,
      { query, documents: SAMPLES.texts },
    ]);
    const order = [...plain.keys()].sort((a, b) => plain[b][0] - plain[a][0]);
    assert.deepEqual(results.map(({ index }) => index), order);
    assertClose(results.map((result) => [result.relevance_score]), order.map((index) => plain[index]), tolerance);
  }, { prelude: DEFAULT_LIMITS, slow: device === "gpu" });
}
