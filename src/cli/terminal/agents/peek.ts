import type { SessionClient } from "../../../daemon/api.ts";
import { problemOf } from "../../exit.ts";
import { errorBlock } from "../view/blocks.ts";
import { ConversationView } from "../view/conversation.ts";
import { type Block, fitted, type Page } from "../view/layout.ts";

const RECENT_EVENTS = 100;
const KEPT_BLOCKS = 50;

/** The end of one session's conversation, live. */
export class Peek {
  readonly name: string;
  readonly #closed = new AbortController();
  readonly #conversation = new ConversationView((block) => this.#print(block));
  #blocks: Block[] = [];

  constructor(session: SessionClient, draw: () => void) {
    this.name = session.name;
    const follow = async () => {
      const { signal } = this.#closed;
      for await (const event of session.events({ last: RECENT_EVENTS, follow: true, deltas: true, signal })) {
        this.#conversation.show(event);
        draw();
      }
    };
    follow()
      .catch((error) => this.#print(errorBlock(problemOf(error).message)))
      .finally(draw);
  }

  lines(page: Page, height: number): string[] {
    let lines = fitted(this.#conversation.live, page);
    for (const block of this.#blocks.toReversed()) if (lines.length < height) lines = fitted(block, page).concat(lines);
    return lines.slice(-height);
  }

  close(): void {
    this.#closed.abort();
  }

  #print(block: Block): void {
    this.#blocks = [...this.#blocks.slice(-KEPT_BLOCKS), block];
  }
}
