import { AT_ONCE } from "../rows.ts";

/** The SQLSTATEs that the functions raise. */
export const REFUSALS = { fenced: "PD001", nameTaken: "PD002", noSession: "PD003" };

/**
 * Each write is one call, and so one round trip. Arguments are the store's own types as JSON, in which an event's data
 * and content are strings, so that `jsonb` leaves their bytes alone. Whatever changes a session first locks its row.
 */
export const FUNCTIONS = `
  CREATE FUNCTION perdure.lock(who jsonb) RETURNS perdure.sessions LANGUAGE plpgsql AS $$
  DECLARE locked perdure.sessions;
  BEGIN
    SELECT * INTO locked FROM perdure.sessions WHERE tenant = who->>'tenant' AND id = who->>'id' FOR UPDATE;
    RETURN locked;
  END $$;

  CREATE FUNCTION perdure.append(into_tenant text, into_session bigint, events jsonb) RETURNS void LANGUAGE plpgsql AS $$
  BEGIN
    IF events @? '$[*].address' THEN
      INSERT INTO perdure.blobs AS blobs
      SELECT into_tenant, decode(address, 'hex'), count(*), min(content COLLATE "C"), min(object)
      FROM jsonb_to_recordset(events) AS event(address text, content text, object text)
      WHERE address IS NOT NULL GROUP BY address ORDER BY address
      ON CONFLICT (tenant, address) DO UPDATE SET uses = blobs.uses + excluded.uses;
    END IF;
    INSERT INTO perdure.events
    SELECT into_session, time, seq, type, decode(hash, 'hex'), decode(seal, 'hex'), decode(address, 'hex'), data,
           CASE WHEN address IS NULL THEN content END
    FROM jsonb_to_recordset(events)
      AS event(time float8, seq integer, type text, hash text, seal text, address text, data text, content text);
  END $$;

  CREATE FUNCTION perdure.create(sessions jsonb, unless_they_exist boolean) RETURNS void LANGUAGE plpgsql AS $$
  DECLARE fresh jsonb; created bigint;
  BEGIN
    FOR fresh IN SELECT jsonb_array_elements(sessions) LOOP
      INSERT INTO perdure.sessions (tenant, id, name, folded_name, parent, workspace, wake_at, created_at, updated_at,
                                    agent, state, error, title, folded_title, summary)
      SELECT fresh->>'tenant', fresh->>'id', fresh->>'name', fresh->>'foldedName', fresh->>'parent',
             fresh->>'workspace', (fresh->>'wakeAt')::float8, time, time, agent, state, error, title, folded, summary
      FROM jsonb_to_record(fresh->'index')
        AS index(time float8, agent text, state text, error text, title text, folded text, summary text)
      ON CONFLICT DO NOTHING RETURNING key INTO created;
      IF created IS NOT NULL THEN
        PERFORM perdure.append(fresh->>'tenant', created, fresh->'events');
        INSERT INTO perdure.inbox (session, digest, key, body)
        SELECT created, sha256(convert_to(entry.key, 'UTF8')), entry.key, entry.body
        FROM jsonb_to_recordset(fresh->'inbox') AS entry(key text, body text) ON CONFLICT DO NOTHING;
      ELSIF NOT unless_they_exist OR (perdure.lock(fresh)).key IS NULL THEN
        RAISE SQLSTATE '${REFUSALS.nameTaken}' USING MESSAGE = fresh->>'name';
      END IF;
    END LOOP;
  END $$;

  -- Null if there is no such session.
  CREATE FUNCTION perdure.post(post jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
  DECLARE target perdure.sessions := perdure.lock(post->'to');
  BEGIN
    IF target.key IS NULL THEN RETURN NULL; END IF;
    INSERT INTO perdure.inbox (session, digest, key, body)
    VALUES (target.key, sha256(convert_to(post->>'key', 'UTF8')), post->>'key', post->>'body') ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN RETURN false; END IF;
    UPDATE perdure.sessions SET wake_at = ${AT_ONCE} WHERE key = target.key AND owner IS NULL;
    RETURN true;
  END $$;

  CREATE FUNCTION perdure.claim(who jsonb, claimant uuid, new_ticket uuid)
  RETURNS TABLE (epoch bigint, overlapping boolean) LANGUAGE plpgsql AS $$
  DECLARE target perdure.sessions := perdure.lock(who);
  BEGIN
    IF target.key IS NULL THEN RAISE SQLSTATE '${REFUSALS.noSession}'; END IF;
    IF EXISTS (SELECT FROM perdure.owners WHERE id = target.owner AND expires_at > clock_timestamp()) THEN RETURN; END IF;
    UPDATE perdure.sessions SET owner = claimant, ticket = new_ticket, epoch = target.epoch + 1, wake_at = ${AT_ONCE}
    WHERE key = target.key;
    RETURN QUERY SELECT target.epoch + 1, target.owner IS NOT NULL;
  END $$;

  -- Says whether the session was released with entries in its inbox.
  CREATE FUNCTION perdure.commit(change jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
  DECLARE target perdure.sessions; untaken boolean := false;
  BEGIN
    IF change ? 'posts' THEN
      -- In one order, or a parent and a child that post to each other would deadlock.
      PERFORM FROM perdure.sessions WHERE (tenant, id) IN (
        SELECT post->'to'->>'tenant', post->'to'->>'id' FROM jsonb_array_elements(change->'posts') AS post
        UNION SELECT change->'session'->>'tenant', change->'session'->>'id'
      ) ORDER BY key FOR UPDATE;
    END IF;
    target := perdure.lock(change->'session');
    IF target.owner IS NULL OR target.epoch <> (change->>'epoch')::bigint
      OR (change->'events'->0->>'seq')::integer - 1
        <> coalesce((SELECT seq FROM perdure.events WHERE session = target.key ORDER BY seq DESC LIMIT 1), 0)
    THEN RAISE SQLSTATE '${REFUSALS.fenced}'; END IF;

    PERFORM perdure.append(target.tenant, target.key, change->'events');
    IF change ? 'taken' THEN
      INSERT INTO perdure.inbox (session, digest, key)
      SELECT DISTINCT target.key, sha256(convert_to(taken, 'UTF8')), taken
      FROM jsonb_array_elements_text(change->'taken') AS taken
      ON CONFLICT (session, digest) DO UPDATE SET body = NULL;
    END IF;
    IF change ? 'creates' THEN PERFORM perdure.create(change->'creates', true); END IF;
    IF change ? 'posts' THEN PERFORM perdure.post(post) FROM jsonb_array_elements(change->'posts') AS post; END IF;
    IF change ? 'index' THEN
      UPDATE perdure.sessions SET (updated_at, agent, state, error, title, folded_title, summary) = (
        SELECT index.* FROM jsonb_to_record(change->'index')
          AS index(time float8, agent text, state text, error text, title text, folded text, summary text)
      ) WHERE key = target.key;
    END IF;
    IF change ? 'snapshot' THEN
      INSERT INTO perdure.snapshots VALUES (target.key, change->>'snapshot')
      ON CONFLICT (session) DO UPDATE SET state = excluded.state;
    END IF;
    IF change ? 'release' THEN
      untaken := EXISTS (SELECT FROM perdure.inbox WHERE session = target.key AND body IS NOT NULL);
      UPDATE perdure.sessions
      SET owner = NULL, wake_at = CASE WHEN untaken THEN ${AT_ONCE} ELSE (change->'release'->>'wakeAt')::float8 END
      WHERE key = target.key;
    END IF;
    RETURN untaken;
  END $$;

  -- Lets go of the blobs of some of a session's events, or with null, of all.
  CREATE FUNCTION perdure.release_blobs(target perdure.sessions, seqs integer[]) RETURNS void LANGUAGE plpgsql AS $$
  DECLARE used record; remaining perdure.blobs;
  BEGIN
    FOR used IN SELECT blob, count(*) FROM perdure.events
      WHERE session = target.key AND blob IS NOT NULL AND (seqs IS NULL OR seq = ANY (seqs)) GROUP BY blob ORDER BY blob
    LOOP
      UPDATE perdure.blobs SET uses = uses - used.count WHERE tenant = target.tenant AND address = used.blob
      RETURNING * INTO remaining;
      CONTINUE WHEN remaining.uses > 0;
      DELETE FROM perdure.blobs WHERE tenant = target.tenant AND address = used.blob;
      INSERT INTO perdure.discarded SELECT remaining.object, target.tenant WHERE remaining.object IS NOT NULL;
    END LOOP;
  END $$;

  CREATE FUNCTION perdure.erase(who jsonb, seqs integer[], digests text[]) RETURNS void LANGUAGE plpgsql AS $$
  DECLARE target perdure.sessions := perdure.lock(who);
  BEGIN
    PERFORM perdure.release_blobs(target, seqs);
    UPDATE perdure.events SET content = NULL, blob = NULL, seal = decode(erased.digest, 'hex')
    FROM unnest(seqs, digests) AS erased(seq, digest)
    WHERE session = target.key AND events.seq = erased.seq AND (content IS NOT NULL OR blob IS NOT NULL);
    DELETE FROM perdure.snapshots WHERE session = target.key;
  END $$;

  CREATE FUNCTION perdure.remove(who jsonb) RETURNS void LANGUAGE plpgsql AS $$
  DECLARE target perdure.sessions := perdure.lock(who);
  BEGIN
    PERFORM perdure.release_blobs(target, NULL);
    DELETE FROM perdure.events WHERE session = target.key;
    DELETE FROM perdure.inbox WHERE session = target.key;
    DELETE FROM perdure.snapshots WHERE session = target.key;
    DELETE FROM perdure.sessions WHERE key = target.key;
  END $$;`;

/** The functions that every step calls. The server plans a function's statements once, and plain statements every time. */
export const STEP_FUNCTIONS = `
  -- A commit of nothing but events with small content.
  CREATE PROCEDURE perdure.log(the_tenant text, the_id text, the_epoch bigint, head integer, events json)
  LANGUAGE plpgsql AS $$
  DECLARE target bigint;
  BEGIN
    SELECT key INTO target FROM perdure.sessions
    WHERE tenant = the_tenant AND id = the_id AND epoch = the_epoch AND owner IS NOT NULL FOR UPDATE;
    INSERT INTO perdure.events
    SELECT target, time, seq, type, decode(hash, 'hex'), decode(seal, 'hex'), NULL, data, content
    FROM json_to_recordset(events) AS event(time float8, seq integer, type text, hash text, seal text, data text, content text)
    WHERE target IS NOT NULL
      AND head = coalesce((SELECT seq FROM perdure.events WHERE session = target ORDER BY seq DESC LIMIT 1), 0);
    IF NOT FOUND THEN RAISE SQLSTATE '${REFUSALS.fenced}'; END IF;
  END $$;

  CREATE FUNCTION perdure.unread(the_tenant text, the_id text) RETURNS TABLE (key text, body text)
  LANGUAGE plpgsql STABLE AS $$
  BEGIN
    RETURN QUERY SELECT inbox.key, inbox.body FROM perdure.inbox
    WHERE session = (SELECT sessions.key FROM perdure.sessions WHERE tenant = the_tenant AND id = the_id)
      AND inbox.body IS NOT NULL ORDER BY position;
  END $$;`;

/** Stores the text around a file in the event's row. */
export const FILE_FUNCTIONS = `
  CREATE OR REPLACE FUNCTION perdure.append(into_tenant text, into_session bigint, events jsonb) RETURNS void LANGUAGE plpgsql AS $$
  BEGIN
    IF events @? '$[*].address' THEN
      INSERT INTO perdure.blobs AS blobs
      SELECT into_tenant, decode(address, 'hex'), count(*), min(content COLLATE "C"), min(object)
      FROM jsonb_to_recordset(events) AS event(address text, content text, object text)
      WHERE address IS NOT NULL GROUP BY address ORDER BY address
      ON CONFLICT (tenant, address) DO UPDATE SET uses = blobs.uses + excluded.uses;
    END IF;
    INSERT INTO perdure.events
    SELECT into_session, time, seq, type, decode(hash, 'hex'), decode(seal, 'hex'), decode(address, 'hex'), data,
           CASE WHEN address IS NULL THEN content ELSE around END
    FROM jsonb_to_recordset(events)
      AS event(time float8, seq integer, type text, hash text, seal text, address text, data text, content text, around text);
  END $$;`;

/**
 * Several sessions' commits, all or none. Rows are locked in one order, so that two of these cannot deadlock.
 * A locked row fails the batch quickly, so that the other commits are retried alone and do not wait too.
 */
export const BATCH_FUNCTIONS = `
  CREATE PROCEDURE perdure.log_all(tenants text[], ids text[], epochs bigint[], heads integer[], lists json[])
  LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
  DECLARE one record;
  BEGIN
    FOR one IN SELECT * FROM unnest(tenants, ids, epochs, heads, lists) WITH ORDINALITY AS given(tenant, id, epoch, head, events, place)
               ORDER BY tenant, id, place LOOP
      CALL perdure.log(one.tenant, one.id, one.epoch, one.head, one.events);
    END LOOP;
  END $$;`;
