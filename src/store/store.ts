import type { Delta } from "../core/events.ts";

/** Identifies a session. Its name can change, and its id cannot. */
export interface SessionKey {
  tenant: string;
  id: string;
}

/** An event as it is kept: exact bytes, chained by hash. */
export interface StoredEvent {
  seq: number;
  time: number;
  type: string;
  /** JSON. */
  data: string;
  /** JSON. Absent if there never was any, or it was erased. A store keeps large content once per tenant, as a blob. */
  content?: string;
  /** Hex. With content, the random salt of its digest. Once that is erased, the digest itself. */
  seal?: string;
  /** Hex SHA-256 of the last event's hash, this envelope and the content's digest. */
  hash: string;
}

/** What is derived from a log, so that sessions can be listed without reading it. */
export interface SessionIndex {
  agent: string;
  /** As of the last commit that carried an index. Whether a process holds the session is told by `held`. */
  state: "idle" | "waiting" | "suspended";
  /** The start of the first message. */
  title?: string;
  /** The code of the error or limit that ended the last run. */
  error?: string;
  /** JSON: the rest of what a list shows. */
  summary: string;
}

export interface NewSession extends SessionKey {
  name: string;
  /** The id of the session that spawned it. */
  parent?: string;
  /** The directory that it works in. */
  workspace?: string;
  index: SessionIndex;
  events: StoredEvent[];
  /** Its initial inbox. An entry with no body has already been taken. */
  inbox?: { key: string; body?: string }[];
  wakeAt?: number;
}

export interface SessionRow extends Omit<NewSession, "events" | "inbox"> {
  createdAt: number;
  /** When it was created, or last committed with an index. */
  updatedAt: number;
  archived: boolean;
  /** A live process owns it. */
  held: boolean;
}

export interface SessionQuery {
  /** Every tenant, if absent. */
  tenant?: string;
  /** The children of this session, or with `null`, sessions that have no parent. */
  parent?: string | null;
  workspace?: string;
  /** With `workspace`: also the sessions that work in their own worktrees of it. */
  worktrees?: boolean;
  agent?: string;
  state?: SessionIndex["state"];
  error?: string;
  /** Only those whose last run ended in an error or at a limit. */
  failed?: boolean;
  archived?: boolean;
  /** Part of the name or title, in any letter case. */
  search?: string;
  /** Only rows that come after this one in the order, which is by `updatedAt` and `id`, newest first. */
  before?: Pick<SessionRow, "updatedAt" | "id">;
  limit: number;
}

/** An inbox entry, which the session's owner moves into its log. */
export interface Post {
  to: SessionKey;
  /** The idempotency key. A session accepts each key only once. */
  key: string;
  /** JSON. */
  body: string;
}

export interface Claim {
  /** Grows with every claim. A commit that names an older one is refused. */
  epoch: number;
  /** The last owner lost its lease and may still be running. */
  overlapping: boolean;
}

/** One atomic transaction. */
export interface Commit {
  session: SessionKey;
  epoch: number;
  /** The first must directly follow the log's last. */
  events: StoredEvent[];
  /** Keys of the inbox entries that these events stand for. Their bodies are dropped. */
  taken?: string[];
  /** Sessions to create, unless they exist, before `posts` are delivered. */
  creates?: NewSession[];
  posts?: Post[];
  index?: SessionIndex;
  /** Folded state, which replaces the last snapshot. */
  snapshot?: string;
  /** Gives up ownership. The session is next due at `wakeAt`, or at once if its inbox is not empty. */
  release?: { wakeAt?: number };
}

/**
 * A delta, with the `seq` of the event that it follows. A store that buffers output for late viewers names each `stream`
 * of text, says `at` which character of that the delta begins, and marks what it sends again as `replayed`.
 */
export type PlacedDelta = Delta & { after?: number; stream?: string; at?: number; replayed?: true };

/** A notification that something may have changed. Hints may be lost or repeated. `fenced` tells an owner that its lease has expired. */
export type Hint = { type: "inbox" | "log" | "fenced" } | PlacedDelta;

/** Small values that belong to no log, such as tokens and quotas. */
export interface Documents {
  get(tenant: string, key: string): Promise<string | undefined>;
  /** Atomically sets the value, or deletes it, if it is still `expected`. Says whether it did. */
  swap(tenant: string, key: string, expected: string | undefined, value: string | undefined): Promise<boolean>;
  /** In the order of their keys. */
  list(tenant: string, prefix: string): Promise<{ key: string; value: string }[]>;
}

/** A session's data that is too large for its log, such as its workspace. A fork copies it, and deletion removes it. */
export interface Attachments {
  put(session: SessionKey, name: string, bytes: Uint8Array): Promise<void>;
  get(session: SessionKey, name: string): Promise<Uint8Array>;
  copy(from: SessionKey, to: SessionKey): Promise<void>;
  clear(session: SessionKey): Promise<void>;
}

/**
 * Where logs are kept. A write resolves only once it is on disk. Errors are `PerdureError`s whose code begins with
 * `store-`, or is `fenced` for a commit with a stale epoch or `seq`.
 */
export interface Store {
  /** Creates all of the sessions, or none if a name is taken. Says whether it did. */
  create(sessions: NewSession[]): Promise<boolean>;
  find(tenant: string, by: { name: string } | { id: string }): Promise<SessionRow | undefined>;
  list(query: SessionQuery): Promise<SessionRow[]>;
  /** Sessions with no parent and no live owner whose time has come, longest due first. */
  due(now: number, limit: number, after?: Pick<SessionRow, "wakeAt" | "id">): Promise<SessionRow[]>;
  /** Throws `name-taken` if the new name is in use. */
  update(session: SessionKey, change: { name?: string; archived?: boolean }): Promise<void>;
  /** Deletes a session, with the blobs that only it uses. */
  remove(session: SessionKey): Promise<void>;

  read(session: SessionKey, after: number, limit?: number): Promise<StoredEvent[]>;
  snapshot(session: SessionKey): Promise<string | undefined>;
  /** Destroys events' content and the snapshot. Each event keeps its digest as its seal, so the chain still checks. */
  erase(session: SessionKey, events: { seq: number; digest: string }[]): Promise<void>;

  /** Adds to an inbox and makes the session due. False if the key was seen before. */
  post(post: Post): Promise<boolean>;
  /** The entries not yet taken, oldest first. */
  inbox(session: SessionKey): Promise<Omit<Post, "to">[]>;
  /** The keys of the entries that were taken. */
  takenKeys(session: SessionKey): Promise<string[]>;

  /** Takes ownership, unless a live owner has it. The session stays due until it is released. */
  claim(session: SessionKey): Promise<Claim | undefined>;
  commit(commit: Commit): Promise<void>;
  /** Releases a session whose commit failed, leaving it due. Never throws. */
  abandon(session: SessionKey, epoch: number): Promise<void>;

  /**
   * Listens for hints about one session, or with `undefined` for `inbox` hints about any. Returns an unsubscribe function. With
   * `deltas`, the listener also gets the output so far, from whichever process runs the session.
   */
  watch(session: SessionKey | undefined, listener: (hint: Hint) => void, options?: { deltas?: boolean }): () => void;
  /** Passes a delta to the session's watchers. */
  publish(session: SessionKey, delta: PlacedDelta): void;

  /** Overwrites the traces of what was erased or removed. It may rewrite the whole store, so call it once, last. */
  scrub?(): Promise<void>;
  /** Drops the old versions of rows that a write-ahead log still holds, if that can be done at once. */
  checkpoint?(): Promise<void>;
  /** Reads all of the store, and throws if it is damaged or has no room to grow. */
  check?(): Promise<void>;
  /** Writes a consistent copy to a new file, while others go on writing. */
  backup?(path: string): Promise<void>;

  /** The real path of a store that is a file, which no sandbox may show. */
  readonly file?: string;
  readonly documents: Documents;
  /** Only a store with object storage has them. */
  readonly attachments?: Attachments;
  close(): Promise<void>;
}
