import { useRef } from "preact/hooks";
import type { Listed } from "../../src/host/lists.ts";
import type { DetailedWait } from "../../src/host/waits.ts";
import type { useListing } from "../loading.ts";
import { Empty, Loading } from "../parts/states.tsx";
import { sessionHref } from "../place.ts";
import { WaitCard } from "../waits/card.tsx";

interface Card {
  key: string;
  listed: Listed;
  wait: DetailedWait;
}

/** A session can be deleted and made again under its name, with the same ids. */
const cardsOf = (listed: Listed): Card[] =>
  (listed.waiting as DetailedWait[]).map((wait) => {
    return { key: `${listed.tenant}/${listed.session}/${listed.createdAt}/${wait.id}`, listed, wait };
  });

const oldestFirst = (one: Card, other: Card) => one.wait.since - other.wait.since;

export function InboxPage({ inbox: { value, error, reload, more } }: { inbox: ReturnType<typeof useListing> }) {
  const open = new Map(value?.sessions.flatMap(cardsOf).map((card) => [card.key, card]));
  // While the page is open, cards are only added, at the end, so that none moves under the pointer.
  // Older ones that the person has asked for are the exception.
  const cards = useRef<Card[]>([]).current;
  const wantsOlder = useRef(false);
  const shown = new Set(cards.map(({ key }) => key));
  const added = [...open.values()].filter(({ key }) => !shown.has(key)).sort(oldestFirst);
  cards.push(...added);
  if (wantsOlder.current && added.length) {
    cards.sort(oldestFirst);
    wantsOlder.current = false;
  }
  function showOlder() {
    wantsOlder.current = true;
    more();
  }
  return (
    <div class="page column">
      <header class="page-head">
        <h1>Inbox</h1>
        <p class="muted">Everything that waits for a person, oldest first</p>
      </header>
      {!value && !error && <Loading />}
      {cards.map(({ key, listed, wait }) => (
        <WaitCard key={key} address={listed} wait={wait} closed={!open.has(key)} onAnswered={reload}>
          <a class="clipped" href={sessionHref(listed)}>
            {listed.title ?? listed.session}
          </a>
          <small>{listed.tenant}</small>
        </WaitCard>
      ))}
      {value && open.size === 0 && (
        <Empty icon="check" title={value.next ? "Nothing recent waits for you" : "Nothing waits for you"}>
          Approvals, questions and calls whose outcome is unknown appear here as they come.
        </Empty>
      )}
      {value?.next && (
        <button type="button" class="more" onClick={showOlder}>
          Look through older sessions
        </button>
      )}
    </div>
  );
}
