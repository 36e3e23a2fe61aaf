// `chat.completions.create`, as an application uses it.

import assert from "node:assert/strict";

import { tinyChatModel } from "../page/tiny.js";
import { filesIn, inBrowser, sconce } from "./harness.js";

const TINY = tinyChatModel();

function withModel(name, body) {
  inBrowser(name, async ({ page }) => {
    await page.setInputFiles("input", filesIn(TINY));
    await page.evaluate(async () => {
      const model = await api.load(chosen(), { device: "cpu", context: 32768 });
      const messages = [{ role: "user", content: "Tell a story." }];
      window.model = model;
      window.ask = (fields, options) => model.chat.completions.create({ messages, temperature: 0, max_tokens: 8, ...fields }, options);
      window.say = async (fields) => (await ask(fields)).choices[0].message.content;
    });
    await body(page);
  });
}

withModel("a stop never breaks the next call", async (page) => {
  const { expected, outcomes } = await page.evaluate(async () => {
    const expected = await say();
    const endless = { max_tokens: 30_000, ignore_eos: true };
    const outcomes = [];
    const stops = [
      async () => {
        const controller = new AbortController();
        for await (const chunk of await ask({ ...endless, stream: true }, { signal: controller.signal })) {
          if (chunk.choices[0].delta.content) controller.abort();
        }
      },
      () => ask(endless, { signal: AbortSignal.timeout(300) }),
      () => ask(endless, { signal: AbortSignal.abort() }),
      async () => {
        for await (const chunk of await ask({ ...endless, stream: true })) if (chunk) break;
      },
      async () => (await ask({ ...endless, stream: true }))[Symbol.asyncIterator]().next(),
    ];
    for (const stop of stops) outcomes.push([(await failure(stop())).name ?? "ended", await say()]);
    const pending = failure(ask(endless));
    model.close();
    return { expected, outcomes: [...outcomes, [(await pending).code, (await failure(ask())).code]] };
  });
  const endings = ["AbortError", "TimeoutError", "AbortError", "ended", "ended"];
  assert.deepEqual(outcomes, [...endings.map((ending) => [ending, expected]), ["closed", "closed"]]);
});

withModel("streams, seeds, schemas and refusals are the server's", async (page) => {
  const seen = await page.evaluate(async () => {
    const chunks = await Array.fromAsync(await ask({ stream: true, stream_options: { include_usage: true } }));
    const schema = { type: "object", properties: { ok: { type: "boolean" } }, required: ["ok"], additionalProperties: false };
    const wild = { temperature: 1.5, max_tokens: 16 };
    return {
      streamed: chunks.map(({ choices }) => choices[0]?.delta.content ?? "").join(""),
      last: [chunks.at(-2).choices[0].finish_reason, chunks.at(-1).choices, chunks.at(-1).usage.completion_tokens],
      whole: await say(),
      seeded: await say({ ...wild, seed: 7 }),
      fresh: await Promise.all([say(wild), say(wild)]),
      json: await say({ max_tokens: 40, response_format: { type: "json_schema", json_schema: { schema } } }),
      wrong: await failure(ask({ temperature: "hot", stream: true })),
      long: await failure(ask({ messages: [{ role: "user", content: "word ".repeat(7000) }], stream: true })),
    };
  });
  assert.equal(seen.streamed, seen.whole);
  assert.deepEqual(seen.last, ["length", [], 8]);
  assert.equal(seen.seeded, JSON.parse(sconce("run", "-m", TINY, "Tell a story.", "-n", 16, "--temp", 1.5, "--seed", 7, "--device", "cpu", "--json")).text);
  assert.notEqual(...seen.fresh);
  assert.equal(typeof JSON.parse(seen.json).ok, "boolean");
  assert.deepEqual([seen.wrong.name, seen.wrong.param, seen.long.code], ["SconceError", "temperature", "context_length_exceeded"]);
});
