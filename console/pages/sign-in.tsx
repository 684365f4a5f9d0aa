import { useAction, useLoaded } from "../loading.ts";
import { goToProvider, loadProvider } from "../oidc.ts";
import { Problem } from "../parts/states.tsx";

const REFUSED = "The server does not take this token. It may have expired, or the server started again with a new one.";

export function SignIn({ error, onToken }: { error?: Error & { status?: number }; onToken(token: string): void }) {
  const { value: provider } = useLoaded(loadProvider, "", 0);
  const leaving = useAction();
  function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }) {
    event.preventDefault();
    const given = String(new FormData(event.currentTarget).get("token")).trim();
    // People paste the whole link, or the whole line that it was printed in.
    onToken(new URLSearchParams(/#(token=\S+)/.exec(given)?.[1]?.replaceAll("+", "%2B")).get("token") ?? given);
  }
  // Of a JWT, the server says what is wrong with it.
  const isUnexplained = error?.status === 401 && !error.message.includes("JWT");
  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <img src="console/icon.svg" alt="" />
        <h1>Sign in to Perdure</h1>
        {provider && (
          <button type="button" class="primary" onClick={() => leaving.run(() => goToProvider(provider))}>
            Continue with {new URL(provider.issuer).host}
          </button>
        )}
        <p class="muted">
          {provider ? "Or paste" : "Paste"} the link that <code>perdure serve</code> printed, or a token.{" "}
          <code>perdure token create</code> makes one.
        </p>
        <label>
          Token or link
          <input name="token" type="password" autocomplete="off" required />
        </label>
        <Problem error={leaving.error ?? (isUnexplained ? { message: REFUSED } : error)} />
        <button type="submit" class={provider ? undefined : "primary"}>
          Sign in
        </button>
      </form>
    </main>
  );
}
