import { ContentTypeNotSupportedError, RequestMalformedError, TaskNotFoundError } from "@a2a-js/sdk/errors";
import { PerdureError } from "../../core/errors.ts";

/** Throws the protocol's own error, where it has a matching one. */
export function asA2aError(error: unknown): never {
  if (!(error instanceof PerdureError)) throw error;
  if (error.code === "no-session" || error.code === "no-task") throw new TaskNotFoundError("There is no such task.");
  if (error.code === "unsupported-content") throw new ContentTypeNotSupportedError(error.message);
  throw error.code.startsWith("invalid-") ? new RequestMalformedError(error.message) : error;
}
