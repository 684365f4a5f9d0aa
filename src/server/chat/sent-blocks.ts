import { parse } from "partial-json";
import type { Block, RoundStatus } from "../../transcript/chat.ts";
import type { ResponseView } from "./thread.ts";

/** A block that is new or has changed, with the form in which the page has it. */
export interface BlockChange {
  block: Block;
  before?: Block;
}

/** What a page is told when a response does not end well. The cause is in the log, for staff. */
export const FAILURES: Partial<Record<RoundStatus | "waiting", string>> = {
  failed: "The reply failed. Try again.",
  limit: "The reply was stopped at a limit.",
  blocked: "That message was not accepted.",
};

/** What a page has been sent of one response. A retried reply is sent only from where the page's copy ends. */
export class SentBlocks {
  readonly byId = new Map<string, Block>();

  /** A page that answers what a call asked has all up to that call. */
  constructor(had: Block[] = []) {
    for (const block of had) this.byId.set(block.id, block);
  }

  /** Whether the page shows text that is no longer the reply's. */
  isContradicted({ blocks, status }: ResponseView): boolean {
    return [...this.byId.values()].some((sent) => {
      if (sent.kind !== "text") return false;
      const now = blocks.find(({ id }) => id === sent.id);
      if (now?.kind !== "text") return status === "completed" || blocks.some(isCallOf(sent.step));
      return !now.text.startsWith(sent.text) && (now.done || !sent.text.startsWith(now.text));
    });
  }

  /** Whether a call that the page shows now has another input, as when an approver has changed it. */
  hasOtherInput({ blocks }: ResponseView): boolean {
    return blocks.some((now) => now.kind === "call" && Object(this.byId.get(now.id) ?? now).input !== now.input);
  }

  *update({ blocks }: ResponseView): Iterable<BlockChange> {
    for (let block of blocks) {
      const before = this.byId.get(block.id);
      if ("text" in block && before && "text" in before && !block.text.startsWith(before.text)) {
        block = { ...block, text: before.text };
      }
      if (before && !differs(before, block)) continue;
      this.byId.set(block.id, block);
      yield { block, before };
    }
  }

  /** The texts that have not ended. */
  get open() {
    return [...this.byId.values()].flatMap((block) => ("done" in block && !block.done ? block : []));
  }
}

const isCallOf = (step: string) => (block: Block) => block.kind === "call" && block.step === step;

function differs(before: Block, now: Block): boolean {
  if ("text" in before && "text" in now) return !before.done && (now.done || now.text.length > before.text.length);
  if (before.kind === "call" && now.kind === "call")
    return before.input !== now.input || !before.outcome !== !now.outcome;
  if (before.kind === "output" && now.kind === "output") return before.draft !== now.draft;
  return false;
}

/** What a text has gained. */
export const newText = (text: string, before?: Block) =>
  text.slice(before && "text" in before ? before.text.length : 0);

/** The blocks that a page has if it shows this call, less the call's outcome. */
export function upTo(blocks: Block[], call: string): Block[] {
  const had = blocks.slice(0, blocks.findIndex(({ id }) => id === call) + 1);
  return had.map((block) => (block.kind === "call" ? { ...block, outcome: undefined } : block));
}

/** Structured output, as far as it can be read. */
export function outputOf({ draft, value }: Block & { kind: "output" }): unknown {
  if (draft === undefined) return value;
  try {
    return parse(/^\s*(?:```\w*\s*)?([[{].*)/s.exec(draft)?.[1] ?? "");
  } catch {
    return undefined;
  }
}
