import { startActivity } from "./activity.js";
import { acceptDrops } from "./drops.js";
import { forVisitors } from "./failures.js";
import { markup } from "./markup.js";
import { Models } from "./models.js";
import { App } from "./page/app.js";
import { Picker } from "./picker.js";
import { startReports } from "./reports.js";
import { startStored } from "./stored.js";
import { startWelcome } from "./welcome.js";

const models = new Models(() => app.describe());
const app = new App({
  async describe() {
    return models.state.loaded?.model;
  },
  markup,
  async *chat(request, signal) {
    const { model, giveBack } = await models.borrow(signal);
    try {
      yield* await model.chat.completions.create({ ...request, stream: true }, { signal });
    } catch (error) {
      models.dropIfBroken(model, error);
      throw forVisitors(error);
    } finally {
      giveBack();
    }
  },
});

const picker = new Picker(models);
startWelcome(models, picker);
for (const start of [startActivity, startStored, startReports, acceptDrops]) start(models);

// Without it, the page only needs the network to open.
navigator.serviceWorker?.register("service-worker.js").catch(() => {});
