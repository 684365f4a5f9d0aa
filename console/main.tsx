import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Viewer } from "../src/server/console/routes.ts";
import { isUnreachable, signOut, token } from "./api.ts";
import { useKeptScroll } from "./kept.ts";
import { useListing, useLoaded } from "./loading.ts";
import { finishSignIn, isBackFromProvider } from "./oidc.ts";
import { InboxPage } from "./pages/inbox.tsx";
import { SessionsPage } from "./pages/sessions.tsx";
import { SignIn } from "./pages/sign-in.tsx";
import { Icon } from "./parts/icon.tsx";
import { Empty } from "./parts/states.tsx";
import { href, type Place, usePlace } from "./place.ts";
import { SessionPage } from "./session/page.tsx";
import { switchTheme } from "./theme.ts";
import { UsagePage } from "./usage/page.tsx";
import { loadViewer } from "./viewer.ts";

const SECTIONS = { sessions: "Sessions", inbox: "Inbox", usage: "Usage" } as const;
const UNREACHABLE = "Cannot reach the server. Reconnecting…";

function Console({ signInError }: { signInError?: Error }) {
  const place = usePlace();
  const [attempts, setAttempts] = useState(0);
  function use(given: string) {
    token.set(given);
    setAttempts(attempts + 1);
  }
  if (signInError && !attempts && !token.get()) return <SignIn error={signInError} onToken={use} />;
  // Nothing that one token loaded outlasts it.
  return <Authenticated key={`${attempts} ${token.get()}`} place={place} onToken={use} />;
}

function Authenticated({ place, onToken }: { place: Place; onToken(token: string): void }) {
  const { value, error, reload } = useLoaded(loadViewer, "", 0);
  if (error) return <SignIn error={token.get() || error.status !== 401 ? error : undefined} onToken={onToken} />;
  return value ? <Shell place={place} viewer={value} onExpired={reload} /> : null;
}

interface ShellProps {
  place: Place;
  viewer: Viewer;
  onExpired(): void;
}

function Shell({ place, viewer, onExpired }: ShellProps) {
  const [section = "sessions", tenant, session] = place.path;
  const inbox = useListing("inbox");
  const main = useKeptScroll<HTMLElement>("page");
  const waits = inbox.value?.sessions.flatMap(({ waiting }) => waiting).length ?? 0;
  const { operator } = viewer;
  useEffect(() => void (inbox.error?.status === 401 && onExpired()), [inbox.error]);
  useEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [section, session]);
  useEffect(() => {
    document.title = `${waits ? `(${waits}) ` : ""}${session ?? Object(SECTIONS)[section] ?? "Not found"} · Perdure`;
  }, [waits, section, session]);

  function page() {
    if (section === "inbox") return <InboxPage inbox={inbox} />;
    if (section === "usage") return <UsagePage query={place.query} operator={operator} />;
    if (section !== "sessions")
      return (
        <Empty icon="search" title="There is no such page" page>
          Choose one from the menu.
        </Empty>
      );
    if (!tenant || !session) return <SessionsPage query={place.query} operator={operator} />;
    return (
      <SessionPage key={`${tenant}/${session}`} address={{ tenant, session }} query={place.query} operator={operator} />
    );
  }

  return (
    <div class="shell">
      <nav aria-label="Main">
        <span class="brand">
          <img src="console/icon.svg" alt="" /> Perdure
        </span>
        {(["sessions", "inbox", "usage"] as const).map((name) => (
          <a key={name} href={href([name])} aria-current={name === section ? "page" : undefined}>
            <Icon name={name} /> {SECTIONS[name]}
            {name === "inbox" && waits > 0 && <span class="count">{waits}</span>}
          </a>
        ))}
        <div class="account">
          <span class="clipped">{viewer.name}</span>
          <button type="button" class="quiet" aria-label="Switch between light and dark" onClick={switchTheme}>
            <Icon name="theme" />
          </button>
          <button type="button" class="quiet" aria-label="Sign out" onClick={signOut}>
            <Icon name="leave" />
          </button>
        </div>
      </nav>
      <main ref={main} tabIndex={-1}>
        {inbox.error && (isUnreachable(inbox.error) || section === "inbox") && (
          <p class="banner" role="status">
            {isUnreachable(inbox.error) ? UNREACHABLE : inbox.error.message}
          </p>
        )}
        {page()}
      </main>
    </div>
  );
}

const signInError = isBackFromProvider() ? await finishSignIn().then(token.set, (error) => error) : undefined;
render(<Console signInError={signInError} />, document.body);
