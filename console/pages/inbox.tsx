import { useRef } from "preact/hooks";
import type { Waiting } from "../../src/core/events.ts";
import type { Listing } from "../../src/host/lists.ts";
import { ago } from "../format.ts";
import type { useListing } from "../loading.ts";
import { Empty, Loading } from "../parts/states.tsx";
import { WaitCard } from "../parts/wait.tsx";
import { sessionHref } from "../place.ts";

interface Card {
  listed: Listing["sessions"][number];
  wait: Waiting;
}

/** A session can be deleted and made again under its name, with the same ids. */
const keyOf = ({ listed, wait }: Card) => `${listed.tenant}/${listed.session}/${listed.createdAt}/${wait.id}`;

export function InboxPage({ inbox: { value, error, reload, more } }: { inbox: ReturnType<typeof useListing> }) {
  const sessions = value?.sessions.toSorted((one, other) => one.updatedAt - other.updatedAt) ?? [];
  const open = new Map(
    sessions.flatMap((listed) => listed.waiting.map((wait) => [keyOf({ listed, wait }), { listed, wait }])),
  );
  // While the page is open, cards are only added, at the end. So none moves under the pointer.
  const cards = useRef(new Map<string, Card>()).current;
  for (const [key, card] of open) if (!cards.has(key)) cards.set(key, card);
  return (
    <div class="page column">
      <header class="page-head">
        <h1>Inbox</h1>
        <p class="muted">Everything that waits for a person, oldest first</p>
      </header>
      {!value && !error && <Loading />}
      {[...cards].map(([key, { listed, wait }]) => (
        <WaitCard key={key} address={listed} wait={wait} closed={!open.has(key)} onAnswered={reload}>
          <a class="clipped" href={sessionHref(listed)}>
            {listed.title ?? listed.session}
          </a>
          <small>
            {listed.tenant} · {ago(listed.updatedAt)}
          </small>
        </WaitCard>
      ))}
      {value && open.size === 0 && (
        <Empty icon="check" title={value.next ? "Nothing recent waits for you" : "Nothing waits for you"}>
          Approvals, questions and calls whose outcome is unknown appear here as they come.
        </Empty>
      )}
      {value?.next && (
        <button type="button" class="more" onClick={more}>
          Look through older sessions
        </button>
      )}
    </div>
  );
}
