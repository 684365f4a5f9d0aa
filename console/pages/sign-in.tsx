import { Problem } from "../parts/states.tsx";

export function SignIn({ error, onToken }: { error?: Error & { status?: number }; onToken(token: string): void }) {
  function submit(event: SubmitEvent & { currentTarget: HTMLFormElement }) {
    event.preventDefault();
    onToken(String(new FormData(event.currentTarget).get("token")).trim());
  }
  const message =
    "The server does not take this token. It may have expired, or the server started again with a new one.";
  return (
    <main class="sign-in">
      <form class="card" onSubmit={submit}>
        <img src="console/icon.svg" alt="" />
        <h1>Sign in to Perdure</h1>
        <p class="muted">
          Open the link that <code>perdure serve</code> printed, or paste a token. <code>perdure token create</code>{" "}
          makes one.
        </p>
        <label>
          Token
          <input name="token" type="password" autocomplete="off" required />
        </label>
        <Problem error={error?.status === 401 ? { message } : error} />
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
