// What `useChat` posts and asks for.

import { z } from "zod";
import type { PartInput } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import { check } from "../body.ts";
import { route } from "../route.ts";
import { unlessLate } from "../turns/watch.ts";
import { upTo } from "./sent-blocks.ts";
import { MessageId, pageIdOf, Thread } from "./thread.ts";
import { uiMessageStream, uiMessages } from "./ui-messages.ts";

const Message = z.looseObject({ id: MessageId, role: z.string(), parts: z.array(z.unknown()) });

/** A page may add fields of its own, which are ignored. */
const Body = z.looseObject({
  id: z.string(),
  messages: z.array(Message).optional(),
  /** For a page that sends only its last message. */
  message: Message.optional(),
  trigger: z.enum(["submit-message", "regenerate-message"]).optional(),
  messageId: z.string().nullish(),
});

const UserParts = z.array(
  z.discriminatedUnion("type", [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({
      type: z.literal("file"),
      mediaType: z.string(),
      filename: z.string().optional(),
      url: z.string().startsWith("data:", "Send the file itself, as a data: URL. The server fetches nothing"),
    }),
  ]),
);

const Answered = z.object({
  state: z.literal("approval-responded"),
  toolCallId: z.string(),
  approval: z.object({ id: z.string(), approved: z.boolean(), reason: z.string().optional() }),
});

async function partsOf({ parts }: z.infer<typeof Message>): Promise<PartInput[]> {
  const forModel = parts.filter((part) => !String(Object(part).type).startsWith("data-"));
  return (await check(UserParts, forModel, "The message")).map((part) =>
    part.type === "text"
      ? part
      : { type: "file", mediaType: part.mediaType || "application/octet-stream", name: part.filename, data: part.url },
  );
}

/** Records the approvals that the page has answered in a response, and streams what that response gains. */
async function answer(thread: Thread, response: z.infer<typeof Message>) {
  const round = thread.find(response.id.replace(/-reply$/, ""));
  if (!round) return undefined;
  const { session, chat } = thread;
  const blocks = chat.blocksOf(round);
  const answers = response.parts.flatMap((part) => Answered.safeParse(part).data ?? []);
  for (const { id, approved, reason } of answers.map(({ approval }) => approval)) {
    if (thread.openWait(id)?.kind !== "approval") continue;
    await unlessLate(session, id, approved ? session.approve(id) : session.deny(id, { reason }));
  }
  const [first] = answers;
  return { id: pageIdOf(round.message), had: first ? upTo(blocks, first.toolCallId) : blocks };
}

export const aiSdkRoutes = (agent?: string) => ({
  send: route({
    method: "POST",
    path: "/v1/chat",
    summary: "Take what useChat posts, and stream the response as the AI SDK's UI message stream",
    scope: "write",
    endUsers: true,
    body: Body,
    answers: "text/event-stream",
    async handle({ host, body, requestSignal }) {
      const messages = body.message ? [body.message] : (body.messages ?? []);
      const thread = await Thread.open(host, body.id);
      const regenerates = body.trigger === "regenerate-message";
      const named = (!regenerates && messages.find(({ id }) => id === body.messageId)) || messages.at(-1);
      const continued = named?.role === "assistant" && !regenerates && (await answer(thread, named));
      if (continued) return uiMessageStream(thread, continued.id, requestSignal, continued);

      const message = messages.findLast(({ role }) => role === "user");
      if (!message) throw new PerdureError("invalid-request", 'No message has the role "user". Send one.');
      const known = thread.find(message.id);
      if (known && regenerates) await thread.regenerate(known);
      else if (known && body.messageId === message.id) await thread.edit(known, await partsOf(message));
      else await thread.send(message.id, await partsOf(message), agent);
      return uiMessageStream(thread, message.id, requestSignal);
    },
  }),
  history: route({
    method: "GET",
    path: "/v1/chat/:name",
    summary: "Give a chat's UI messages. One that has not begun has none",
    scope: "read",
    endUsers: true,
    answers: z.array(Message),
    handle: async ({ host, params }) => uiMessages(await (await Thread.open(host, params.name)).settled()),
  }),
  stream: route({
    method: "GET",
    path: "/v1/chat/:name/stream",
    summary: "Stream the response that is under way, from its start. With none, answer 204, or with replay, the last",
    scope: "read",
    endUsers: true,
    mayBeEmpty: true,
    query: z.object({ replay: z.stringbool().optional() }),
    answers: "text/event-stream",
    async handle({ host, params, query, requestSignal }) {
      const thread = await Thread.open(host, params.name);
      const [last] = thread.chat.rounds.slice(-1);
      const round = (await thread.settled()).latest;
      // A page may have missed the end of one that ended just now, or that lost its server.
      const isWanted = round && (query.replay || round.crashed || round.message !== last?.message);
      if (!round || !(isWanted || thread.chat.statusOf(round) === "running"))
        return new Response(null, { status: 204 });
      return uiMessageStream(thread, pageIdOf(round.message), requestSignal, { keepOpen: true });
    },
  }),
  stop: route({
    method: "POST",
    path: "/v1/chat/:name/stop",
    summary: "Stop the response. Closing its stream does not, since a reload does that too",
    scope: "write",
    endUsers: true,
    status: 202,
    handle: ({ host, params }) => host.session(params.name).interrupt(),
  }),
});
