/** The namespace of `Saved` records. A session that has one works in a copy, whichever process runs it. */
export const SAVED = "workspace.saved";
/** The namespace of the record with the path of a session's private workspace, which differs on each machine. */
export const MOVED = "workspace.moved";

/** The record of a session's files. With no snapshot, they are still its template's. */
export interface Saved {
  snapshot?: string;
  repositories?: string;
  /** The attachments to unpack, in order. They hold every earlier snapshot too, for `undo` and `diff`. */
  packs: string[];
}
