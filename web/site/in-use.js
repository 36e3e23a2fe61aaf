// Which stored models any tab is running. A lock ends with its tab, even in a crash.

const PREFIX = "sconce-in-use/";

/**
 * @param {string} source
 * @returns {() => void} Ends it.
 */
export function holdInUse(source) {
  let release = () => {};
  const released = new Promise((resolve) => (release = () => resolve(undefined)));
  navigator.locks.request(PREFIX + source, { mode: "shared" }, () => released);
  return release;
}

/**
 * @param {string} source
 * @returns {Promise<boolean>}
 */
export async function isInUse(source) {
  const { held = [] } = await navigator.locks.query();
  return held.some(({ name }) => name === PREFIX + source);
}
