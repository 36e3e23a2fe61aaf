/** A conversation, without its messages. */
export interface Header {
  id: string;
  title: string;
  updated: number;
  /** The last message of the branch that is shown. */
  leaf: string;
  /** Turns before this message are not sent to the model, if it lies in that branch. */
  start?: string;
}

/** What a message says, in the fields of a saved chat. */
export interface Said {
  role: string;
  content: string;
  /** As data: URLs. They go before the text. */
  images?: string[];
  reasoning_content?: string;
  /** These come only from an imported chat. */
  tool_calls?: { id: string; type: "function"; function: { name: string; arguments: string } }[];
  tool_call_id?: string;
  name?: string;
}

/** A node of a chat's tree. Those with one parent are versions of each other. It is replaced, never changed. */
export interface Message {
  id: string;
  chat: string;
  /** Empty for a first message. */
  parent: string;
  created: number;
  said: Said;
  /** Why a reply is not complete. */
  ending?: Ending;
  /** When the tab that is writing it last showed that it lives. */
  heartbeat?: number;
  /** Why it failed, for people. */
  problem?: string;
  /** Its length and speed. */
  summary?: string;
  /** Of the context, up to its end. */
  tokens?: number;
}

export type Ending = "writing" | "stopped" | "interrupted" | "length" | "context" | "failed";

export interface Chat {
  header: Header;
  messages: Map<string, Message>;
}

/** All that ever happens to a chat. It names only what it changes, so tabs do not overwrite each other. */
export interface Change {
  chat: string;
  /** Only this makes a chat, so a late write cannot bring back a deleted one. */
  creates?: Header;
  header?: Partial<Header>;
  messages?: Message[];
  removes?: true;
}
