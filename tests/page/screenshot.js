// Remakes the README's screenshot: node tests/page/screenshot.js

import { ask, launch, serve } from "./programs.js";

const [server, browser] = await Promise.all([serve("--quant", "Q8_0", "--temp", "0"), launch()]);
const page = await browser.newPage({ viewport: { width: 1000, height: 660 } });
page.setDefaultTimeout(120_000);
await page.goto(server.url);
await ask(page, "What is the capital of France?");
await page.getByRole("button", { name: "New chat" }).click();
await ask(page, "Write a short Python function that reverses a string.");
await page.locator("#scroller").evaluate((scroller) => scroller.scrollTo(0, 0));
await page.screenshot({ path: "docs/chat-page.png" });
await Promise.all([server.stop(), browser.close()]);
