// How replies are drawn. The rules of parsing have their own tests, in markup/tests.

import assert from "node:assert/strict";

import { ask, button, copied, field, idle, KEY, lastReply, onPage, script, stream } from "./harness.js";

const PARSER = "**/page/markup";

/** Asks, and gives a reply whose `write` waits until `shown` is on the page. */
async function streamed(page) {
  const model = await stream(page);
  await field(page).fill("Hi");
  await page.keyboard.press("Control+Enter");
  const reply = await model.next();
  return {
    async write(text, shown) {
      reply.send(text);
      await lastReply(page).filter({ hasText: shown }).waitFor();
    },
    async end() {
      reply.end();
      await idle(page);
    },
  };
}

function select(page, word) {
  return lastReply(page).evaluate((content, word) => {
    const walker = document.createTreeWalker(content, NodeFilter.SHOW_TEXT);
    while (walker.nextNode() && !walker.currentNode.data.includes(word));
    const at = walker.currentNode.data.indexOf(word);
    getSelection().setBaseAndExtent(walker.currentNode, at, walker.currentNode, at + word.length);
  }, word);
}

const selected = (page) => page.evaluate(() => String(getSelection()));

onPage("draws Markdown, folds reasoning, and runs no HTML", async (page) => {
  const literal = "2*3*4 = 24, x**2 + y**2, __init__, $5 and $10, <img src=x onerror=window.ran=1> [bad](javascript:ran=1)";
  const content = [
    "# Title",
    literal,
    "**bold *both* end** `a*b*` [link](https://example.com/a_(b)) ![pic](https://example.com/p)",
    "3. one\n   - inner\n\n4. two",
    "> quoted",
    "| a | b |\n|---|--:|\n| `x || y` | 2 |",
    "    indented",
    "\\[ \\frac{a}{b} \\color{red} c \\]",
    "```html\n<b>  x</b>\n\n# no title",
  ].join("\n\n");
  await script(page, [{ reasoning_content: "Let me <i>see</i>." }, { content }]);
  await ask(page, "<b>Show</b>");
  const expected = {
    h2: ["Title"],
    "h2 + p": [literal],
    strong: ["bold both end"],
    em: ["both"],
    "p code": ["a*b*"],
    "a[target=_blank][rel='noopener noreferrer']": ["link", "pic"],
    "a[href='https://example.com/a_(b)']": ["link"],
    "ol > li[value='3'], li[value='3'] + li[value='4']": ["oneinner", "two"],
    "ol ul li": ["inner"],
    blockquote: ["quoted"],
    td: ["x || y", "2"],
    "td[align=right]": ["2"],
    "math[display=block] mfrac": ["ab"],
    "math [style*=color]": ["c"],
    pre: ["indented", "<b>  x</b>\n\n# no title"],
  };
  for (const [selector, found] of Object.entries(expected)) {
    assert.deepEqual(await lastReply(page).locator(selector).allTextContents(), found, selector);
  }
  const [above, below] = await Promise.all((await page.locator("mfrac mi").all()).map((part) => part.boundingBox()));
  assert.ok(above.y + above.height <= below.y);
  assert.equal(await page.locator("#messages :is(img, script, b, i)").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
  assert.equal(await copied(page, page.locator("figure").last()), expected.pre[1]);

  const thought = page.getByText("Let me <i>see</i>.");
  assert.ok(await thought.isHidden());
  await page.locator(".assistant summary").click();
  assert.ok(await thought.isVisible());
});

onPage("colours code with enough contrast in both themes", async (page) => {
  await script(page, [{ content: '```python\ndef f(): return "a", 1 # b\n```' }]);
  await ask(page, "Hi");
  const luminance = (colour) => {
    const channels = colour.match(/\d+/g).map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2] + 0.05;
  };
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    const ground = await page.locator("figure").evaluate((figure) => getComputedStyle(figure).backgroundColor);
    const colours = new Set(await page.locator("code span").evaluateAll((all) => all.map((it) => getComputedStyle(it).color)));
    assert.equal(colours.size, 5);
    for (const colour of colours) {
      const ratio = luminance(colour) / luminance(ground);
      assert.ok(Math.max(ratio, 1 / ratio) >= 4.5, `${colour} on ${ground}`);
    }
  }
});

onPage("copies code and keeps a selection while a reply streams", async (page) => {
  const reply = await streamed(page);
  await reply.write("Some **chosen words", "words");
  await select(page, "words");
  await reply.write(" here", "here");
  assert.equal(await selected(page), "words");
  await reply.write("**\n\n```js\nlet first", "first");
  await select(page, "first");
  await reply.write("(1);\nsecond", "second");
  assert.equal(await selected(page), "first");

  await button(page.locator("figure"), "Copy").hover();
  await page.mouse.down();
  await reply.write("();", "second();");
  await page.mouse.up();
  await button(page.locator("figure"), "Copied").waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "let first(1);\nsecond();");
  await reply.end();
});

onPage("parses only what may still change, and ends as if the text had come whole", async (page) => {
  const lengths = [];
  page.on("request", (request) => request.url().endsWith("/markup") && lengths.push(request.postData().length));
  const reply = await streamed(page);
  let content = "";
  const write = async (text) => {
    const mark = `at${content.length}x`;
    content += text.replace("@", mark);
    await reply.write(text.replace("@", mark), mark);
  };
  for (const text of ["# A @\n", "para @\n|a|", "b|\n|-|-|\n|@|", "2|\n\n1. @", "\n\n   more @\n2", ". @\n\nend\n\n"]) await write(text);
  for (let item = 0; item < 8; item++) await write(`- ${"word ".repeat(300)}@\n`);
  assert.ok(Math.max(...lengths) < 4000);

  await write(`\n\`\`\`py\n${"x = 1\n".repeat(1200)}@\n`);
  lengths.length = 0;
  for (let part = 0; part < 4; part++) await write(`${"y = 2\n".repeat(300)}@\n`);
  assert.deepEqual(lengths, []);
  assert.equal(await copied(page, page.locator("figure")), content.split("```py\n")[1]);
  const word = /at\d+x(?=\n$)/.exec(content)[0];
  await select(page, word);
  await write("```\n**@** ");
  assert.equal(await page.locator("code .literal").count(), 2400);
  assert.equal(await selected(page), word);

  await write(`${"long ".repeat(1500)}@`);
  lengths.length = 0;
  await write(` ${"*long* ".repeat(900)}@`);
  assert.deepEqual(lengths, []);
  await write("\n\n@");
  assert.equal(await lastReply(page).locator("em").count(), 900);
  await write(`${" long".repeat(1500)} @`);
  await reply.end();
  assert.equal(await page.locator(".plain").count(), 0);

  const drawn = () => lastReply(page).evaluate((content) => content.innerHTML.replace("Copied", "Copy"));
  const fromStream = await drawn();
  await page.reload();
  await idle(page);
  assert.equal(await drawn(), fromStream);
});

onPage("shows plain text while the parser cannot be reached", async (page) => {
  const reply = await streamed(page);
  await reply.write("**one**\n\ntwo", "two");
  await page.route(PARSER, (route) => route.abort());
  await reply.write(" **three**", "two **three**");
  await reply.write(" <b>four</b>", "two **three** <b>four</b>");
  await page.unroute(PARSER);
  await reply.end();
  assert.deepEqual(await lastReply(page).locator("strong").allTextContents(), ["one", "three"]);
});

onPage("draws any run of marks", async (page) => {
  const marks = ["*", "_", "`", "[", "](", "> ", "- ", "|", "~~", "\n", " ", "a", "1. ", "```", "---", "$", "\\("];
  let state = 1;
  const random = () => marks[(state = (state * 48271) % 2147483647) % marks.length];
  const content = [Array.from({ length: 20_000 }, random).join(""), ...marks.map((mark) => mark.repeat(3000))].join("\n\n");
  await script(page, [{ content: `${content}\nThe end` }]);
  await ask(page, "Hi");
  assert.match(await lastReply(page).textContent(), /The end$/);
  assert.equal(await page.locator(".plain").count(), 0);
});

onPage("the parser's route needs the key, has limits, and is not counted", async (page) => {
  const headers = { "x-api-key": KEY };
  const post = (body, headers) => fetch(new URL("page/markup", page.url()), { method: "POST", body, headers });
  assert.equal((await post("# Hi")).status, 401);
  assert.equal((await (await post("# Hi", headers)).json()).blocks[0].node.tag, "h2");
  assert.equal((await post("a".repeat(2 ** 20 + 1), headers)).status, 413);
  assert.equal((await post(Uint8Array.of(0xff), headers)).status, 400);
  const metrics = await (await fetch(new URL("metrics", page.url()), { headers })).text();
  assert.ok(metrics.includes('route="/props"') && !metrics.includes('route="/page/markup"'));
});
