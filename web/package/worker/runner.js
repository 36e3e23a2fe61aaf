// Steps the engine while it has calls. New calls and cancellations wait for the end of a step.

/** @import { Session } from "../engine/engine.js" */
/** @import { Failure, Update } from "../messages.js" */

export class Runner {
  #session;
  #send;
  #explain;
  /** @type {Map<number, { route: string, body: string }>} */
  #submitted = new Map();
  /** @type {number[]} */
  #cancelled = [];
  #running = false;
  #turns = new MessageChannel();

  /**
   * @param {Session} session
   * @param {(updates: [number, Update][]) => void} send
   * @param {(error: unknown) => Failure} explain
   */
  constructor(session, send, explain) {
    this.#session = session;
    this.#send = send;
    this.#explain = explain;
  }

  /**
   * @param {number} id
   * @param {string} route
   * @param {string} body
   * @returns {void}
   */
  submit(id, route, body) {
    this.#submitted.set(id, { route, body });
    if (!this.#running) this.#run();
  }

  /**
   * @param {number} id
   * @returns {void}
   */
  cancel(id) {
    this.#submitted.delete(id);
    this.#cancelled.push(id);
  }

  /** @returns {Promise<void>} */
  async #run() {
    this.#running = true;
    while (this.#submitted.size > 0 || !this.#session.idle) {
      for (const id of this.#cancelled.splice(0)) this.#session.cancel(id);
      for (const [id, { route, body }] of this.#submitted) {
        try {
          // After a lost device, this loads the model again.
          await this.#session.load();
          if (this.#submitted.has(id)) this.#send(JSON.parse(this.#session.submit(id, route, body)));
        } catch (error) {
          this.#send([[id, { error: this.#explain(error) }]]);
        }
        this.#submitted.delete(id);
      }
      if (!this.#session.idle) this.#send(JSON.parse(await this.#session.step()));
      // A step on the CPU never waits, so messages would not get through. A timer would cost 4 ms a token.
      await new Promise((resolve) => {
        this.#turns.port1.onmessage = resolve;
        this.#turns.port2.postMessage(null);
      });
    }
    this.#running = false;
  }
}
