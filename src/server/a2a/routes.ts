import { z } from "zod";
import { route } from "../route.ts";

/** What the agent card says of the agent. */
export interface CardOptions {
  name?: string;
  description?: string;
}

/** The SDK is loaded by the first request that needs it. */
const endpoint = () => import("./endpoint.ts");

/** Serves the agent to other agents, by A2A 1.0. */
export const a2aRoutes = (card?: CardOptions) => [
  route({
    method: "GET",
    path: "/.well-known/agent-card.json",
    summary: "The A2A agent card",
    scope: "read",
    endUsers: true,
    handle: async ({ request }) => (await endpoint()).agentCard(request, card),
  }),
  route({
    method: "POST",
    path: "/v1/a2a",
    summary: "A2A over JSON-RPC. Sending and cancelling also need the scope write, and answering needs approve",
    scope: "read",
    endUsers: true,
    headers: { "A2A-Version": "1.0" },
    body: z.record(z.string(), z.unknown()),
    handle: async (context) => (await endpoint()).answer(context),
  }),
];
