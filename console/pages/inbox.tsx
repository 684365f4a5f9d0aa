import { ago } from "../format.ts";
import type { useListing } from "../loading.ts";
import { Empty, Loading } from "../parts/states.tsx";
import { WaitCard } from "../parts/wait.tsx";
import { sessionHref } from "../place.ts";

export function InboxPage({ inbox: { value, error, reload, more } }: { inbox: ReturnType<typeof useListing> }) {
  // Oldest first, so that a newcomer never moves the button that someone is about to press.
  const sessions = value?.sessions.toSorted((one, other) => one.updatedAt - other.updatedAt);
  return (
    <div class="page column">
      <header class="page-head">
        <h1>Inbox</h1>
        <p class="muted">Everything that waits for a person, oldest first</p>
      </header>
      {!value && !error && <Loading />}
      {value?.next && (
        <button type="button" class="more" onClick={more}>
          Look through older sessions
        </button>
      )}
      {sessions?.flatMap((listed) =>
        listed.waiting.map((wait) => (
          <WaitCard
            key={`${listed.tenant}/${listed.session}/${wait.id}`}
            address={listed}
            wait={wait}
            onAnswered={reload}
          >
            <a class="clipped" href={sessionHref(listed)}>
              {listed.title ?? listed.session}
            </a>
            <small>
              {listed.tenant} · {ago(listed.updatedAt)}
            </small>
          </WaitCard>
        )),
      )}
      {sessions?.length === 0 && (
        <Empty icon="check" title={value?.next ? "Nothing recent waits for you" : "Nothing waits for you"}>
          Approvals, questions and calls whose outcome is unknown appear here as they come.
        </Empty>
      )}
    </div>
  );
}
