import { App } from "./page/app.js";
import { Picker } from "./picker.js";

const picker = new Picker(() => app.describe());
const app = new App({
  async describe() {
    const { name, context, defaults } = picker.model();
    return { name, context, defaults };
  },
  markup: async (text) => text,
  async *chat(request, signal) {
    yield* await (await picker.loaded()).chat.completions.create({ ...request, stream: true }, { signal });
  },
});

// Without it, the page only needs the network to open.
navigator.serviceWorker?.register("service-worker.js").catch(() => {});
