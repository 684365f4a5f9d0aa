// Raw SQLite with no agent: WAL, synchronous=FULL, two commits a step, storing the same bytes.
const { DatabaseSync } = await import("node:sqlite").catch(() => import("@photostructure/sqlite"));

export async function open({ store, result }) {
  const db = new DatabaseSync(store);
  db.exec("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL");
  db.exec("CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, session TEXT, body TEXT)");
  const insert = db.prepare("INSERT INTO events (session, body) VALUES (?, ?)");
  const select = db.prepare("SELECT body FROM events WHERE session = ?");
  let batch;
  // Sessions that run at once share a commit.
  const append = (session, event) => {
    batch ??= { rows: [], done: Promise.resolve().then(commit) };
    batch.rows.push([session, JSON.stringify(event)]);
    return batch.done;
  };
  function commit() {
    const { rows } = batch;
    batch = undefined;
    db.exec("BEGIN");
    for (const row of rows) insert.run(...row);
    db.exec("COMMIT");
  }
  return {
    async run(session, { from, to, onStep }) {
      if (from) select.all(session).map(({ body }) => JSON.parse(body));
      for (let step = from; step < to; step++) {
        await append(session, { type: "call", id: `call_${step}`, name: "work", input: { step } });
        onStep();
        await append(session, { type: "result", id: `call_${step}`, output: result(step) });
      }
    },
    close: () => db.exec("PRAGMA wal_checkpoint(TRUNCATE)"),
  };
}
