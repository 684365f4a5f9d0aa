// The shapes that an import is checked against are also those that the OpenAPI document gives.
export { EVENT_DATA, PART } from "../runtime/event-schemas.ts";
