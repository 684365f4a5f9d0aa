import type { Answer } from "./model-server.ts";

export const SOURCE = { url: "https://example.com/tides", title: "Tides" };

const reply = (delta: object, finish_reason: string): Answer => ({
  events: [{ choices: [{ delta, finish_reason }] }, "[DONE]"],
});

export const cited = reply({ content: "At noon.", annotations: [{ url_citation: SOURCE }] }, "stop");
export const refused = reply({ refusal: "Not that." }, "stop");
