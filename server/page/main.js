import { App } from "./app.js";
import { httpTransport } from "./http.js";
import { startPicker } from "./picker.js";
import { setting } from "./settings.js";

const app = new App(httpTransport(() => setting("key").trim()));
startPicker(() => app.describe());
