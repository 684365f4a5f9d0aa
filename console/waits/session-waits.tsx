import { useRef } from "preact/hooks";
import type { Waiting } from "../../src/core/events.ts";
import type { Head } from "../../src/host/console.ts";
import type { DetailedWait } from "../../src/host/waits.ts";
import { needsPerson } from "../../src/transcript/asking.ts";
import { WaitCard } from "./card.tsx";

/** What a session waits for, below its conversation. A subagent's waits are answered on its root. */
export function SessionWaits({ head, onAnswered }: { head: Head; onAnswered(): void }) {
  const asks = head.parent ? [] : head.waiting.filter(needsPerson);
  const cards = useRef(new Map<string, DetailedWait>()).current;
  for (const wait of asks) cards.set(wait.id, wait);
  return (
    <div class="waits" tabIndex={-1}>
      {[...cards].map(([id, wait]) => (
        <WaitCard key={id} address={head} wait={wait} closed={!asks.includes(wait)} transient onAnswered={onAnswered} />
      ))}
      {head.waiting
        .filter((wait) => !asks.includes(wait))
        .map((wait) => (
          <p key={wait.id} class="aside">
            {describe(wait)}
          </p>
        ))}
    </div>
  );
}

function describe({ kind, name, until }: Waiting): string {
  const end = until ? ` until ${new Date(until).toLocaleString()}` : "";
  return kind === "timer" ? `Asleep${end}` : `Waiting for the ${kind.replace("-", " ")} ${name ?? ""}${end}`;
}
