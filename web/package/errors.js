export class SconceError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {string | null} [param]
   */
  constructor(code, message, param = null) {
    super(message);
    this.name = "SconceError";
    this.code = code;
    this.param = param;
  }
}

/**
 * @param {number} bytes
 * @returns {string}
 */
export function humanBytes(bytes) {
  if (bytes >= 2 ** 30) return `${(bytes / 2 ** 30).toFixed(2)} GiB`;
  return bytes >= 2 ** 20 ? `${(bytes / 2 ** 20).toFixed(0)} MiB` : `${Math.ceil(bytes / 1024)} KiB`;
}
