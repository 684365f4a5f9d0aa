// The one Temporal workflow. It runs in Temporal's sandbox, and knows nothing of a session but its key and when it is due.

import {
  condition,
  continueAsNew,
  defineSignal,
  proxyActivities,
  setHandler,
  workflowInfo,
} from "@temporalio/workflow";
import type { SessionKey } from "../store/store.ts";
import type { Activities } from "./advance.ts";

const MAX_HISTORY = 300;

/** Lives while its session is awake or has a timer. `heartbeat` is how long a worker may be silent, in milliseconds. */
export async function session(key: SessionKey, heartbeat: number): Promise<void> {
  const { advance } = proxyActivities<Activities>({
    // A turn may take any length of time. Heartbeats show that its worker is alive, and retries add nothing to the history.
    startToCloseTimeout: "365 days",
    heartbeatTimeout: heartbeat,
    retry: { initialInterval: "250ms", backoffCoefficient: 1.5, maximumInterval: "5s" },
  });
  let woken = false;
  setHandler(defineSignal("wake"), () => {
    woken = true;
  });
  while (workflowInfo().historyLength < MAX_HISTORY) {
    woken = false;
    const { wakeIn } = await advance(key);
    if (wakeIn === undefined && !woken) return;
    if (wakeIn) await condition(() => woken, wakeIn);
  }
  await continueAsNew<typeof session>(key, heartbeat);
}
