import { notifyDesktop } from "../../../daemon/notify.ts";
import type { SessionSummary } from "../../../host/overview.ts";
import { excerpt } from "../../output.ts";
import { pendingRequests } from "../../overview.ts";
import type { Screen } from "../screen.ts";

/** Rings the bell and sends a notification, once for each request that arises while the list is open. */
export class Alerts {
  /** The session that the user has attached to, whose own interface rings. */
  attached?: string;
  readonly #screen: Screen;
  readonly #openedAt = Date.now();
  #alerted?: Set<string>;

  constructor(screen: Screen) {
    this.#screen = screen;
  }

  review(sessions: SessionSummary[]): void {
    const isFirst = !this.#alerted;
    this.#alerted ??= new Set();
    for (const summary of sessions) {
      // An old failure comes into view when the list is searched or scrolled.
      const isOld = isFirst || (summary.state === "idle" && summary.activeAt < this.#openedAt);
      for (const { key, text } of pendingRequests(summary)) {
        if (this.#alerted.has(key)) continue;
        this.#alerted.add(key);
        if (!isOld && summary.session !== this.attached) void this.#alert(`Perdure: ${excerpt(summary.session)}`, text);
      }
    }
  }

  async #alert(title: string, text: string): Promise<void> {
    this.#screen.ring();
    if (!(await notifyDesktop(title, text))) this.#screen.tui.terminal.write(`\x1b]9;${title}: ${text}\x1b\\`);
  }
}
