// Streams long replies into the chat page in Chromium, and prints what an update costs in each quarter of a reply.
//
// SCONCE=target/release/sconce node benches/page_stream.js [--tokens 20000] [--per-frame 16]

import { cpus } from "node:os";
import { parseArgs } from "node:util";

import { idle, launch, serve } from "../tests/page/programs.js";
import { tinyChatModel } from "../tests/page/tiny.js";

const TOKEN_LENGTH = 4;
const QUARTERS = [0, 1, 2, 3];
const { values } = parseArgs({ options: { tokens: { type: "string", default: "20000" }, "per-frame": { type: "string", default: "16" } } });
const tokens = Number(values.tokens);
const perFrame = Number(values["per-frame"]);

const SENTENCE = "The **quick** fox takes `x[i]` steps, and 2*3*4 *more* after that. ";
const CODE = 'def step(x):\n    return x * 2 + len("text")  # why\n';
const TABLE = `| a | b |\n|---|---|\n${"| 1 | two |\n".repeat(4)}`;
/** How each reply begins, and what it then repeats. */
const REPLIES = {
  Mixed: ["", `## Part\n\n${SENTENCE.repeat(5)}\n\n$$\\frac{a^2}{b}$$\n\n${`- ${SENTENCE}\n`.repeat(3)}\n\`\`\`python\n${CODE.repeat(6)}\`\`\`\n\n${TABLE}\n`],
  "One code block": ["```python\n", CODE],
  "One list": ["", `- ${SENTENCE}\n`],
  "One paragraph": ["", SENTENCE],
};

/** Runs in the page, and stands in for the model. The parser is the server's. */
function mockModel() {
  const { fetch } = window;
  const { promise: started, resolve: start } = Promise.withResolvers();
  window.fetch = async (path, init) => (path.endsWith("completions") ? new Response(new ReadableStream({ start })) : fetch(path, init));
  const send = async (data) => (await started).enqueue(new TextEncoder().encode(`data: ${data}\n\n`));
  window.finish = () => send("[DONE]");
  window.write = async (tokens, perFrame) => {
    for (const [index, content] of tokens.entries()) {
      await send(JSON.stringify({ choices: [{ delta: { content } }] }));
      if ((index + 1) % perFrame === 0) await new Promise(requestAnimationFrame);
    }
  };
}

/** The main thread's milliseconds for a frame in each quarter, and for all that follows the last token. */
async function measure(page, [start, repeated]) {
  const text = start + repeated.repeat(Math.ceil((tokens * TOKEN_LENGTH) / repeated.length));
  const all = Array.from({ length: tokens }, (_, index) => text.slice(index * TOKEN_LENGTH, (index + 1) * TOKEN_LENGTH));
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable");
  const clock = async () => 1000 * (await session.send("Performance.getMetrics")).metrics.find(({ name }) => name === "ThreadTime").value;
  const cost = async (work) => {
    const before = await clock();
    await work();
    return (await clock()) - before;
  };
  await page.getByLabel("Message", { exact: true }).fill("Hi");
  await page.keyboard.press("Enter");
  const costs = [];
  for (const quarter of QUARTERS) {
    const part = all.slice((quarter * tokens) / 4, ((quarter + 1) * tokens) / 4);
    const spent = await cost(() => page.evaluate(([part, perFrame]) => window.write(part, perFrame), [part, perFrame]));
    costs.push(spent / (part.length / perFrame));
  }
  costs.push(await cost(() => page.evaluate(() => window.finish()).then(() => idle(page))));
  if (await page.locator(".assistant .plain, .assistant .content:empty").count()) throw new Error("the reply was not formatted");
  return costs;
}

const server = await serve("-m", tinyChatModel(), "--device", "cpu", "-t", "1");
const browser = await launch();
try {
  console.log(`${cpus()[0].model}, Chromium ${browser.version()}, ${tokens} tokens, ${perFrame} a frame\n`);
  console.log("| Reply | First quarter | Second | Third | Last | At the end, once |\n| --- | --- | --- | --- | --- | --- |");
  for (const [name, reply] of Object.entries(REPLIES)) {
    const page = await browser.newPage();
    await page.addInitScript(mockModel);
    await page.goto(server.url);
    await idle(page);
    console.log(`| ${name} | ${(await measure(page, reply)).map((cost) => `${cost.toFixed(1)} ms`).join(" | ")} |`);
    await page.close();
  }
} finally {
  await Promise.all([server.stop(), browser.close()]);
}
