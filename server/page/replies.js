// The replies that this tab is writing. Each goes on, whichever chat is shown.

import { explain, Problem } from "./problems.js";
import { branch, history } from "./tree.js";

/** @import { Ending, Message } from "./chat.js" */
/** @import { Chats } from "./chats.js" */
/** @import { ChatRequest, Chunk, Transport } from "./transport.js" */
/** @typedef {{ system: string, sampling: Record<string, number>, context: () => number }} Conditions */

/** How often a reply is stored, and so shown in other tabs. */
const SAVE_MS = 400;

export class Replies {
  #chats;
  #transport;
  /** @type {Map<string, { controller: AbortController, end: (ending: Ending) => void }>} By their chat. */
  #writing = new Map();
  #stops = new BroadcastChannel("sconce-stops");

  /**
   * @param {Chats} chats
   * @param {Transport} transport
   */
  constructor(chats, transport) {
    this.#chats = chats;
    this.#transport = transport;
    this.#stops.onmessage = ({ data }) => this.#end(data, "stopped");
    chats.listeners.add(({ chat, removes }) => removes && this.#end(chat, "stopped"));
    addEventListener("pagehide", () => {
      for (const chat of this.#writing.keys()) this.#end(chat, "interrupted");
      chats.rescue();
    });
  }

  /**
   * Stops a chat's reply, in whichever tab writes it.
   * @param {string} chat
   * @returns {void}
   */
  stop(chat) {
    this.#end(chat, "stopped");
    this.#stops.postMessage(chat);
  }

  /**
   * @param {string} chat
   * @param {Ending} ending
   * @returns {void}
   */
  #end(chat, ending) {
    const writing = this.#writing.get(chat);
    writing?.end(ending);
    writing?.controller.abort();
  }

  /**
   * Has the model write `reply`, which is in its chat already, or go on with what it says.
   * @param {Message} reply
   * @param {Conditions} conditions
   * @returns {Promise<void>}
   */
  async write(reply, conditions) {
    const controller = new AbortController();
    const { chat } = reply;
    const request = this.#request(reply, conditions);
    let saved = 0;
    const save = () => {
      saved = Date.now();
      reply = { ...reply, heartbeat: saved };
      this.#chats.change({ chat, messages: [reply] });
    };
    /** @type {(ending?: Ending, problem?: string) => void} */
    const end = (ending, problem) => {
      if (reply.ending !== "writing") return;
      clearInterval(timer);
      this.#writing.delete(chat);
      reply = { ...reply, ending, problem };
      save();
    };
    const timer = setInterval(save, SAVE_MS);
    this.#writing.set(chat, { controller, end });
    reply = { ...reply, ending: "writing", problem: undefined };
    save();
    try {
      let isCutShort = false;
      for await (const chunk of this.#transport.chat(request, controller.signal)) {
        if (controller.signal.aborted) return;
        reply = extended(reply, chunk);
        isCutShort ||= chunk.choices?.[0]?.finish_reason === "length";
        // A hidden tab's timers are slowed down.
        if (Date.now() - saved > 2 * SAVE_MS) save();
        else this.#chats.show({ chat, messages: [reply] });
      }
      if (!isCutShort) end();
      else end((reply.tokens ?? 0) >= conditions.context() ? "context" : "length");
    } catch (error) {
      if (error instanceof Problem && error.code === "context_length_exceeded") end("context");
      else if (!controller.signal.aborted) end("failed", explain(error));
    }
  }

  /**
   * @param {Message} reply
   * @param {Conditions} conditions
   * @returns {ChatRequest}
   */
  #request(reply, { system, sampling }) {
    const chat = this.#chats.all.get(reply.chat);
    const messages = history(branch(chat, reply.parent), chat?.header.start).map(({ said }) => said);
    if (system && messages[0]?.role !== "system") messages.unshift({ role: "system", content: system });
    return { ...sampling, messages: reply.said.content ? [...messages, reply.said] : messages };
  }
}

/**
 * @param {Message} reply
 * @param {Chunk} chunk
 * @returns {Message}
 */
function extended(reply, { choices, timings }) {
  const { content, reasoning_content: reasoning } = choices?.[0]?.delta ?? {};
  const said = { ...reply.said, content: reply.said.content + (content ?? "") };
  if (reasoning) said.reasoning_content = (said.reasoning_content ?? "") + reasoning;
  if (!timings) return { ...reply, said };
  const summary = `${timings.predicted_n} tokens · ${timings.predicted_per_second.toFixed(1)} tok/s`;
  return { ...reply, said, summary, tokens: timings.cache_n + timings.prompt_n + timings.predicted_n };
}
