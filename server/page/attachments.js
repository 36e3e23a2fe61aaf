// The images that go with the next message: chosen, pasted or dropped.

import { element, find, quietButton } from "./dom.js";
import { explain, Problem } from "./problems.js";

const [button, tray] = ["#attach", "#attachments"].map((selector) => find(selector, HTMLElement));
const picker = find("#attach-files", HTMLInputElement);
/** What models take as it is. */
const PLAIN = /^image\/(png|jpeg|webp|gif|bmp)$/;
/** Every image is sent again with each turn, so a larger one is redrawn. */
const MOST_BYTES = 4 << 20;
const REDRAWN_SIDE = 3072;

export class Attachments {
  /** @type {Map<string, string[]>} As data: URLs, by their chat. */
  #images = new Map();
  #chat = "";
  #isAllowed = false;
  #reading = 0;
  #tell;

  /** @param {(problem: string) => void} tell */
  constructor(tell) {
    this.#tell = tell;
    button.onclick = () => picker.click();
    picker.onchange = () => this.#add([...(picker.files ?? [])]).then(() => (picker.value = ""));
    /** @type {(event: Event, data: DataTransfer | null) => void} */
    const take = (event, data) => {
      const files = [...(data?.files ?? [])];
      if (files.length === 0 || !files.every(isImage)) return;
      event.preventDefault();
      this.#add(files);
    };
    // Office programs put a picture of the copied text beside the text.
    addEventListener("paste", (event) => event.clipboardData?.types.includes("text/plain") || take(event, event.clipboardData));
    addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
    addEventListener("drop", (event) => take(event, event.dataTransfer));
  }

  /**
   * @param {boolean} isAllowed Whether the model sees.
   * @returns {void}
   */
  allow(isAllowed) {
    this.#isAllowed = isAllowed;
    button.hidden = !isAllowed;
  }

  /**
   * @param {string} chat
   * @returns {void}
   */
  open(chat) {
    this.#chat = chat;
    this.keep(chat, this.images());
  }

  /** @returns {boolean} Whether a message would go without an image that was meant for it. */
  isReading() {
    return this.#reading > 0;
  }

  /**
   * @param {string} [chat]
   * @returns {string[]}
   */
  images(chat = this.#chat) {
    return this.#images.get(chat) ?? [];
  }

  /**
   * @param {string} chat
   * @param {string[]} images
   * @returns {void}
   */
  keep(chat, images) {
    this.#images.set(chat, images);
    const shown = this.images();
    const item = (/** @type {string} */ url, /** @type {number} */ index) => {
      const remove = quietButton("×", () => this.keep(this.#chat, shown.filter((_, other) => other !== index)));
      return element("li", {}, [picture(url, index), Object.assign(remove, { ariaLabel: `Remove image ${index + 1}` })]);
    };
    tray.replaceChildren(...shown.map(item));
    tray.hidden = shown.length === 0;
  }

  /**
   * @param {File[]} files
   * @returns {Promise<void>}
   */
  async #add(files) {
    const chat = this.#chat;
    this.#tell(this.#isAllowed ? "" : "This model reads only text. Use one that sees images.");
    if (!this.#isAllowed) return;
    this.#reading++;
    for (const file of files) await read(file).then((url) => this.keep(chat, [...this.images(chat), url]), (error) => this.#tell(explain(error)));
    this.#reading--;
  }
}

/**
 * @param {File} file
 * @returns {boolean}
 */
export function isImage({ type, name }) {
  return type.startsWith("image/") || /\.hei[cf]$/i.test(name);
}

/**
 * @param {string} src A data: URL.
 * @param {number} index
 * @returns {HTMLImageElement}
 */
export function picture(src, index) {
  return element("img", { src, alt: `Image ${index + 1}` });
}

/**
 * @param {File} file
 * @returns {Promise<string>} A data: URL.
 */
async function read(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Problem(`The file “${file.name}” is no image that this browser reads. Save it as PNG or JPEG.`);
  });
  const blob = PLAIN.test(file.type) && file.size <= MOST_BYTES ? file : await redrawn(bitmap);
  bitmap.close();
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(String(reader.result)), onerror: reject });
    reader.readAsDataURL(blob);
  });
}

/**
 * @param {ImageBitmap} bitmap
 * @returns {Promise<Blob>}
 */
function redrawn(bitmap) {
  const scale = Math.min(1, REDRAWN_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}
