import type { ComponentChildren } from "preact";
import type { Status } from "../../src/core/result.ts";
import { isUnreachable } from "../api.ts";
import { Icon, type IconName } from "./icon.tsx";

/** With `page`, it is all that the page holds. */
export function Empty(props: { icon: IconName; title: string; page?: boolean; children: ComponentChildren }) {
  const Heading = props.page ? "h1" : "h2";
  return (
    <div class="empty">
      <Icon name={props.icon} />
      <Heading>{props.title}</Heading>
      <p>{props.children}</p>
    </div>
  );
}

export const Problem = ({ error }: { error?: { message: string } }) =>
  error ? (
    <p class="problem" role="alert">
      <Icon name="alert" /> {error.message}
    </p>
  ) : null;

/** For what keeps loading. That the server is unreachable is said once, above every page. */
export const LoadProblem = ({ error }: { error?: Error }) => (isUnreachable(error) ? null : <Problem error={error} />);

export const Loading = () => (
  <p class="loading" role="status">
    Loading…
  </p>
);

const LABELS = { idle: "Idle", running: "Running", waiting: "Waiting", suspended: "Suspended", failed: "Failed" };

export function StateBadge({ status: { state, error } }: { status: Status }) {
  const shown = error && state !== "running" ? "failed" : state;
  return <span class={`badge ${shown}`}>{LABELS[shown]}</span>;
}
