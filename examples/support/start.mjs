// A support desk that survives being killed. docs/guides/chat-app.md explains it.
//
//   node examples/support/start.mjs [--model anthropic/<name>] [--port 3000] [--data <folder>] [--pace <ms a word>]
//     [--latency <ms a payment>]

import { setUp } from "../../scripts/set-up.mjs";

setUp();
await import("./server.mjs");
