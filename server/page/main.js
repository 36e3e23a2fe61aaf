import { App } from "./app.js";
import { httpTransport } from "./http.js";
import { setting } from "./settings.js";

new App(httpTransport(() => setting("key").trim()));
