// The shapes that an import is checked against are also those that the OpenAPI document gives.
export { DATA as EVENT_DATA, PART } from "../runtime/event-shapes.ts";
