import { type ListTasksRequest, type ListTasksResponse, type Task, TaskState } from "@a2a-js/sdk";
import { z } from "zod";
import { codeOf } from "../../core/errors.ts";
import type { Host } from "../../host/host.ts";
import { check } from "../body.ts";
import { TaskView } from "./tasks.ts";

/** Tasks have no index, so a list reads the log of each context, and of this many at most. */
const MAX_CONTEXTS = 200;

const Listing = z.object({
  status: z.int().min(TaskState.TASK_STATE_UNSPECIFIED, "Name one of the states of a task"),
  pageSize: z.int().min(1).max(100).default(50),
  pageToken: z.string().regex(/^$|^\d{4}-[\w.:-]+Z /, "Give the nextPageToken of the page before"),
  statusTimestampAfter: z.iso.datetime({ offset: true }).transform(Date.parse).default(0),
});

/** Sorts as the protocol's order does, and so serves as the token of the next page. */
const sortKeyOf = ({ status, id }: Task) => `${status?.timestamp} ${id}`;

export async function listTasks(
  { host, origin }: { host: Host; origin: string },
  request: ListTasksRequest,
): Promise<ListTasksResponse> {
  const { status, pageSize, pageToken, statusTimestampAfter: since } = await check(Listing, request, "The request");
  const names = request.contextId
    ? [request.contextId]
    : (await host.list({ limit: MAX_CONTEXTS })).sessions.map(({ session }) => session);
  const tasks: Task[] = [];
  let totalSize = 0;
  for (const name of names) {
    for (const view of await TaskView.all(host, name, origin).catch(noneIfMissing)) {
      const task = await view.task(request.historyLength);
      if ((status && task.status?.state !== status) || Date.parse(task.status?.timestamp ?? "") < since) continue;
      totalSize++;
      if (pageToken && sortKeyOf(task) >= pageToken) continue;
      tasks.push(request.includeArtifacts ? task : { ...task, artifacts: [] });
    }
    tasks.sort((one, other) => (sortKeyOf(one) < sortKeyOf(other) ? 1 : -1)).splice(pageSize + 1);
  }
  const last = tasks.splice(pageSize).length ? tasks.at(-1) : undefined;
  return { tasks, nextPageToken: last ? sortKeyOf(last) : "", pageSize, totalSize };
}

function noneIfMissing(error: unknown): never[] {
  if (codeOf(error) === "no-session") return [];
  throw error;
}
