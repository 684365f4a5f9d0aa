import { PerdureError } from "../core/errors.ts";

/** A refusal that passes with time. */
export class TryLater extends PerdureError {
  readonly seconds: number;

  constructor(code: string, message: string, seconds: number) {
    super(code, message);
    this.seconds = seconds;
  }
}
