import { PerdureError } from "../core/errors.ts";

/** A temporary rejection, with the seconds to wait. */
export class TryLater extends PerdureError {
  readonly seconds: number;

  constructor(code: string, message: string, seconds: number) {
    super(code, message);
    this.seconds = seconds;
  }
}
