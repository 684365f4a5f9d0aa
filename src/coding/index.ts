export { codingAgent } from "./agent.ts";
export type { CodingOptions } from "./options.ts";
