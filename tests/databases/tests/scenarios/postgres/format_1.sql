DO $seawall$ BEGIN
PERFORM pg_advisory_xact_lock(hashtext('seawall'), 0);
IF NOT EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace WHERE n.nspname = 'seawall' AND p.proname = 'version') THEN

-- The log of changes, and the functions that read it and keep it. docs/format.md describes them.
CREATE SCHEMA IF NOT EXISTS seawall;

CREATE FUNCTION seawall.version() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 1';

-- With no keys, any row of the table may have changed. With the table 0, anything may have.
-- Truncation by VACUUM would take a lock that writers wait for.
CREATE UNLOGGED TABLE seawall.changes (
  xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
  relation oid NOT NULL,
  keys int8[]
) WITH (vacuum_truncate = false);
CREATE INDEX ON seawall.changes (xid);

-- A crash or a failover empties it, and a restart, a restore or a copy has another home.
CREATE UNLOGGED TABLE seawall.state (
  is_only bool PRIMARY KEY DEFAULT true CHECK (is_only),
  epoch uuid NOT NULL,
  home text NOT NULL,
  logged_up_to int8 NOT NULL,
  floor pg_snapshot NOT NULL
) WITH (vacuum_truncate = false);

CREATE UNLOGGED TABLE seawall.marks (
  position int8 PRIMARY KEY,
  snapshot pg_snapshot NOT NULL,
  made_at timestamptz NOT NULL
) WITH (vacuum_truncate = false);

-- The epoch again, where a standby can read it.
CREATE TABLE seawall.origin (epoch uuid PRIMARY KEY);

-- A transaction with a higher id logs nothing. Readers keep raising it, so an unread log stops growing.
CREATE SEQUENCE seawall.fuse;
PERFORM setval('seawall.fuse', 1);

-- These two are in PL/pgSQL, which keeps its plans between polls.
CREATE FUNCTION seawall.home() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN concat_ws('/', extract(epoch FROM pg_postmaster_start_time()),
    (SELECT oid FROM pg_database WHERE datname = current_database()), 'seawall.state'::regclass::oid);
END $$;

CREATE FUNCTION seawall.position_of(snapshot pg_snapshot) RETURNS int8 LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN pg_snapshot_xmax(snapshot)::text::int8 - cardinality(string_to_array(split_part(snapshot::text, ':', 3), ','));
END $$;

-- The changes that `since` doesn't see and `until` does. The planner inlines it.
CREATE FUNCTION seawall.logged(since pg_snapshot, until pg_snapshot) RETURNS SETOF seawall.changes LANGUAGE sql STABLE AS $$
  SELECT * FROM seawall.changes
  WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(until) AND pg_visible_in_snapshot(xid, until)
  UNION ALL
  SELECT * FROM seawall.changes WHERE xid = ANY (ARRAY(
    SELECT was_open FROM pg_snapshot_xip(since) was_open WHERE pg_visible_in_snapshot(was_open, until)))
$$;

-- Those changes as text, with all else that a poll needs. A reader that is far behind gets them up
-- to a mark, and asks again. It is STABLE, so that all of it is read under one snapshot.
CREATE FUNCTION seawall.poll(
  since pg_snapshot, since_epoch uuid,
  OUT epoch uuid, OUT floor pg_snapshot, OUT logged_up_to int8, OUT mark_age float8,
  OUT present pg_snapshot, OUT until pg_snapshot, OUT wal pg_lsn, OUT changes text
) LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  start int8 := seawall.position_of(since);
  writes int8;
  hashes int8;
BEGIN
  IF pg_is_in_recovery() THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'a standby has no log of changes';
  END IF;
  present := pg_current_snapshot();
  until := present;
  wal := pg_current_wal_insert_lsn();
  SELECT s.epoch, s.floor, s.logged_up_to INTO epoch, floor, logged_up_to
  FROM seawall.state s WHERE s.is_only AND s.home = seawall.home();
  SELECT abs(extract(epoch FROM now() - m.made_at)) INTO mark_age FROM seawall.marks m ORDER BY m.position DESC LIMIT 1;
  IF since_epoch IS DISTINCT FROM epoch OR since IS NULL OR since::text = present::text THEN
    RETURN;
  END IF;
  IF seawall.position_of(present) > start + 20000 THEN
    until := coalesce((SELECT m.snapshot FROM seawall.marks m WHERE m.position > start + 10000
      ORDER BY m.position LIMIT 1), present);
  END IF;

  SELECT count(*), sum(coalesce(cardinality(c.keys), 0)) INTO writes, hashes
  FROM (SELECT keys FROM seawall.logged(since, until) LIMIT 300001) c;
  IF writes > 300000 THEN
    -- It is more than a poll can read in good time, so anything may have changed.
    changes := concat('0 0 ', pg_snapshot_xmax(until)::text::int8 - 1);
  ELSIF hashes > 250000 THEN
    WITH crowded AS MATERIALIZED (
      SELECT relation, min(xid::text::int8) AS first, max(xid::text::int8) AS last FROM seawall.logged(since, until)
      GROUP BY relation HAVING sum(cardinality(keys)) > 250000
    )
    SELECT string_agg(line, ';') INTO changes FROM (
      SELECT concat_ws(' ', relation, xid, xid, keys) FROM seawall.logged(since, until)
      WHERE relation NOT IN (SELECT relation FROM crowded)
      UNION ALL
      SELECT concat_ws(' ', relation, first, last) FROM crowded
    ) lines (line);
  ELSIF writes > 0 THEN
    SELECT string_agg(concat_ws(' ', relation, xid, xid, keys), ';') INTO changes FROM seawall.logged(since, until);
  END IF;
END $$;

-- The first step of upkeep: begins an epoch if none has, and raises the fuse.
CREATE FUNCTION seawall.raise_fuse(headroom int8, OUT epoch uuid, OUT fuse int8)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
DECLARE
  oldest xid8;
BEGIN
  LOCK seawall.state IN SHARE ROW EXCLUSIVE MODE;
  fuse := pg_current_xact_id()::text::int8 + least(greatest(headroom, 10), 1000000);
  SELECT s.epoch INTO epoch FROM seawall.state s WHERE s.home = seawall.home();
  IF FOUND THEN
    fuse := greatest(fuse, pg_sequence_last_value('seawall.fuse'));
  ELSE
    DELETE FROM seawall.state WHERE true;
    DELETE FROM seawall.marks WHERE true;
    DELETE FROM seawall.origin WHERE true;
    epoch := gen_random_uuid();
    oldest := pg_snapshot_xmin(pg_current_snapshot());
    INSERT INTO seawall.state VALUES (true, epoch, seawall.home(), 0, format('%1$s:%1$s:', oldest)::pg_snapshot);
    INSERT INTO seawall.origin VALUES (epoch);
  END IF;
  PERFORM setval('seawall.fuse', fuse);
END $$;

-- The second, in a later transaction: tells readers that the log is whole up to the new fuse. If the
-- old one had been passed, any transaction that is still open may have logged nothing, so each
-- gets a reset that shows when it ends.
CREATE FUNCTION seawall.confirm_fuse(raised_in uuid, fuse int8) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
DECLARE
  own int8;
  present pg_snapshot;
  was_logged_up_to int8;
BEGIN
  LOCK seawall.state IN SHARE ROW EXCLUSIVE MODE;
  own := pg_current_xact_id()::text::int8;
  SELECT s.logged_up_to, pg_current_snapshot() INTO was_logged_up_to, present
  FROM seawall.state s WHERE s.epoch = raised_in AND s.home = seawall.home();
  IF NOT FOUND THEN
    RETURN;
  END IF;
  IF own > was_logged_up_to THEN
    INSERT INTO seawall.changes (xid, relation)
    SELECT open, 0 FROM pg_snapshot_xip(present) open
    UNION
    SELECT newer::text::xid8, 0
    FROM generate_series(least(pg_snapshot_xmax(present)::text::int8, own), own) newer;
  END IF;
  UPDATE seawall.state SET logged_up_to = greatest(logged_up_to, least(fuse, pg_sequence_last_value('seawall.fuse')))
  WHERE is_only;
  INSERT INTO seawall.marks VALUES (seawall.position_of(present), present, now()) ON CONFLICT DO NOTHING;
END $$;

-- The third: raises the floor to an old mark, and deletes some of what that sees. True if more is left.
-- A mark is old after an hour, or after 200,000 transactions and 30 s. A row's own age would not do,
-- since it appears only when its transaction commits.
CREATE FUNCTION seawall.prune() RETURNS bool
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
  mark seawall.marks;
  lowest pg_snapshot;
  deleted int;
BEGIN
  LOCK seawall.state IN SHARE ROW EXCLUSIVE MODE;
  SELECT * INTO mark FROM seawall.marks m
  WHERE m.made_at < now() - interval '1 h' OR (m.made_at < now() - interval '30 s'
    AND m.position < seawall.position_of(pg_current_snapshot()) - 200000)
  ORDER BY m.position DESC LIMIT 1;
  IF FOUND THEN
    DELETE FROM seawall.marks WHERE position <= mark.position;
    -- While there is nothing to delete, older stamps stay usable.
    UPDATE seawall.state SET floor = mark.snapshot WHERE is_only AND EXISTS (SELECT FROM seawall.changes
      WHERE xid < pg_snapshot_xmax(mark.snapshot) AND pg_visible_in_snapshot(xid, mark.snapshot));
  END IF;
  SELECT s.floor INTO lowest FROM seawall.state s WHERE s.is_only;
  DELETE FROM seawall.changes WHERE ctid = ANY (ARRAY(SELECT ctid FROM seawall.changes
    WHERE xid < pg_snapshot_xmax(lowest) AND pg_visible_in_snapshot(xid, lowest) ORDER BY xid LIMIT 10000));
  GET DIAGNOSTICS deleted = ROW_COUNT;
  RETURN deleted = 10000;
END $$;

CREATE FUNCTION seawall.has_replayed(wanted uuid, wal pg_lsn) RETURNS bool
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT coalesce(pg_is_in_recovery() AND pg_last_wal_replay_lsn() >= wal, false)
    AND EXISTS (SELECT FROM seawall.origin WHERE epoch = wanted)
$$;

-- A digest for each table that has triggers, and in the row 0 one for what any statement may use. A
-- catalog row's xmin changes with every change to it, also one that is undone again.
CREATE FUNCTION seawall.definitions(OUT relation int8, OUT root int8, OUT name text, OUT key_columns text, OUT digest text)
RETURNS SETOF record LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN QUERY
  SELECT c.oid::int8, coalesce(pg_partition_root(c.oid), c.oid)::oid::int8, c.oid::regclass::text,
    array_to_json(seawall.arguments_of(t.tgargs))::text,
    concat_ws('/', c.xmin, (SELECT p.xmin FROM pg_proc p WHERE p.oid = t.tgfoid),
      (SELECT string_agg(a.xmin::text, ',' ORDER BY a.attnum) FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0),
      (SELECT string_agg(o.xmin::text, ',' ORDER BY o.tgname) FROM pg_trigger o WHERE o.tgrelid = c.oid AND o.tgname LIKE 'seawall%'),
      (SELECT string_agg(p.xmin::text, ',' ORDER BY p.polname) FROM pg_policy p WHERE p.polrelid = c.oid),
      (SELECT string_agg(i.xmin::text, ',' ORDER BY i.inhrelid) FROM pg_inherits i WHERE i.inhparent = c.oid),
      (SELECT string_agg(i.xmin::text, ',' ORDER BY i.inhseqno) FROM pg_inherits i WHERE i.inhrelid = c.oid),
      (SELECT sum(i.indexrelid::int8) FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique),
      (SELECT count(*) FROM pg_subscription_rel s WHERE s.srrelid = c.oid),
      -- A table of the same name could come earlier in a search path.
      (SELECT string_agg(o.oid || ':' || n.xmin, ',' ORDER BY o.oid) FROM pg_class o
        JOIN pg_namespace n ON n.oid = o.relnamespace WHERE o.relname = c.relname AND o.relpersistence <> 't'),
      CASE WHEN c.relrowsecurity THEN concat(
        (SELECT sum(hashtext(concat(m.roleid, ':', m.member, ':', m.xmin))) FROM pg_auth_members m), ':',
        (SELECT sum(hashtext(concat(r.oid, r.rolsuper, r.rolbypassrls, r.rolinherit))) FROM pg_roles r
          WHERE r.rolsuper OR r.rolbypassrls OR NOT r.rolinherit)) END)
  FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid
  WHERE t.tgname IN ('seawall_update', 'seawall_row')
  UNION ALL
  SELECT 0, 0, '', '[]', coalesce(sum(hashtextextended(version, 0)), 0)::text FROM (
    SELECT concat_ws(':', r.oid, r.xmin, v.xmin, o.oid, n.xmin) FROM pg_rewrite r
      JOIN pg_class v ON v.oid = r.ev_class AND v.relpersistence <> 't' AND v.relkind <> 'm'
      JOIN pg_class o ON o.relname = v.relname AND o.relpersistence <> 't'
      JOIN pg_namespace n ON n.oid = o.relnamespace WHERE r.oid >= 16384
    UNION ALL SELECT p.oid || ':' || p.xmin FROM pg_proc p WHERE p.oid >= 16384 AND p.prorettype <> 'trigger'::regtype
    UNION ALL SELECT e.oid || ':' || e.xmin FROM pg_enum e
    UNION ALL SELECT o.oid || ':' || o.xmin FROM pg_operator o WHERE o.oid >= 16384
    UNION ALL SELECT k.oid || ':' || k.xmin FROM pg_cast k WHERE k.oid >= 16384
  ) objects (version);
END $$;

-- Installs and removes the triggers that write the log.

-- A trigger's one argument lists its key columns, each after `b:` for bytea or else `t:`.
CREATE FUNCTION seawall.arguments_of(stored bytea) RETURNS text[] LANGUAGE sql STABLE AS $$
  SELECT convert_from(substr(stored, 1, length(stored) - 1), getdatabaseencoding())::text[]
$$;

-- A name as the catalog has it, alone or after its schema, or else as SQL would read it. A partition
-- stands for its whole table.
CREATE FUNCTION seawall.table_named(given text) RETURNS regclass LANGUAGE plpgsql STABLE AS $$
DECLARE
  trimmed text := btrim(given, E' \t\r\n');
  named regclass;
BEGIN
  SELECT c.oid INTO named FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE (c.relname::text IN (given, trimmed) AND pg_table_is_visible(c.oid)) OR n.nspname || '.' || c.relname = trimmed
  ORDER BY c.relname::text = given DESC, c.relname::text = trimmed DESC LIMIT 1;
  BEGIN
    named := coalesce(named, to_regclass(trimmed));
  EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported THEN
    NULL;
  END;
  IF NOT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = named AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384 AND n.nspname <> 'seawall')
  THEN
    RAISE undefined_table USING MESSAGE = format('there is no table %L that can be watched', given);
  END IF;
  RETURN coalesce(pg_partition_root(named), named);
END $$;

-- It and the tables that inherit from it, at any depth. Partitions take their triggers from their table.
CREATE FUNCTION seawall.with_heirs(parent regclass) RETURNS SETOF regclass LANGUAGE sql STABLE ROWS 1 AS $$
  WITH RECURSIVE family (member) AS (
    SELECT parent::oid
    UNION
    SELECT i.inhrelid FROM family JOIN pg_inherits i ON i.inhparent = family.member
    JOIN pg_class c ON c.oid = i.inhrelid AND NOT c.relispartition AND c.relkind = 'r' AND c.relpersistence <> 't'
  )
  SELECT member::regclass FROM family
$$;

-- The columns of its indexes and foreign keys, in the types whose equal values have equal text.
CREATE FUNCTION seawall.key_columns(watched regclass) RETURNS text[] LANGUAGE sql STABLE AS $$
  SELECT ARRAY(
    SELECT CASE WHEN a.atttypid = 'bytea'::regtype THEN 'b:' ELSE 't:' END || a.attname
    FROM pg_attribute a
    WHERE a.attrelid = watched AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated <> 'v'
      AND a.atttypid = ANY ('{int2,int4,int8,uuid,text,varchar,bytea}'::regtype[]::oid[])
      AND NOT EXISTS (SELECT FROM pg_collation c WHERE c.oid = a.attcollation AND NOT c.collisdeterministic)
      AND (EXISTS (SELECT FROM pg_index i WHERE i.indrelid = watched AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1]))
        OR EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = watched AND k.contype = 'f' AND a.attnum = ANY (k.conkey)))
    ORDER BY a.attnum LIMIT 32)
$$;

CREATE FUNCTION seawall.hashes_sql(key_columns text[], source text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT 'ARRAY[' || coalesce(string_agg(format('(hashtextextended(%s COLLATE "C", 0) << 6) | %s',
    format(CASE WHEN key LIKE 'b:%' THEN 'encode(%s.%I, ''hex'')' ELSE '%s.%I::text' END, source, substr(key, 3)),
    place - 1), ', ' ORDER BY place), 'NULL') || ']::int8[]'
  FROM unnest(key_columns) WITH ORDINALITY keys (key, place)
$$;

-- No change to a table may fail a write, so any error in hashing logs the whole table. The INSERT is
-- outside that block, where it needs no subtransaction.
CREATE FUNCTION seawall.trigger_body(key_columns text[], for_each_row bool) RETURNS text LANGUAGE sql IMMUTABLE AS $body$
  SELECT format($$
DECLARE
  headroom int8 := pg_sequence_last_value('seawall.fuse') - pg_current_xact_id_if_assigned()::text::int8;
  hashes int8[];
  written int;
BEGIN
  IF headroom IS NULL OR headroom < 0 THEN
    RETURN NULL;
  ELSIF headroom > 2000000 THEN
    -- A dump may have brought the fuse from a server with far higher ids.
    IF NOT EXISTS (SELECT FROM seawall.state WHERE home = seawall.home()) THEN
      RETURN NULL;
    END IF;
  END IF;
  IF TG_OP <> 'TRUNCATE' THEN
    BEGIN%s
    EXCEPTION WHEN OTHERS THEN
      hashes := NULL;
    END;
  END IF;
  INSERT INTO seawall.changes (relation, keys) VALUES (TG_RELID, array_remove(hashes, NULL));
  RETURN NULL;
END $$, CASE WHEN for_each_row THEN format($$
      written := coalesce(nullif(current_setting('seawall.rows_' || TG_RELID, true), ''), '0')::int + 1;
      IF written > 1001 THEN
        RETURN NULL;
      END IF;
      IF set_config('seawall.rows_' || TG_RELID, written::text, true) <> '1001' THEN
        hashes := %s || %s;
      END IF;$$, seawall.hashes_sql(key_columns, 'OLD'), seawall.hashes_sql(key_columns, 'NEW'))
    ELSE format($$
      IF TG_OP = 'UPDATE' THEN
        hashes := ARRAY(SELECT unnest(%1$s) FROM (TABLE old_rows UNION ALL TABLE new_rows) r LIMIT 2001);
      ELSIF TG_OP = 'INSERT' THEN
        hashes := ARRAY(SELECT unnest(%1$s) FROM new_rows r LIMIT 2001);
      ELSE
        hashes := ARRAY(SELECT unnest(%1$s) FROM old_rows r LIMIT 2001);
      END IF;
      IF cardinality(hashes) = 0 THEN
        RETURN NULL;
      ELSIF cardinality(hashes) > 2000 THEN
        hashes := NULL;
      END IF;$$, seawall.hashes_sql(key_columns, 'r')) END)
$body$;

-- Dropping a trigger takes a stronger lock than making one.
CREATE FUNCTION seawall.lock_mode(watched regclass) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN EXISTS (SELECT FROM pg_trigger WHERE tgrelid = watched AND tgname LIKE 'seawall%')
    THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END
$$;

CREATE FUNCTION seawall.log_owner() RETURNS regrole LANGUAGE sql STABLE AS $$
  SELECT relowner::regrole FROM pg_class WHERE oid = 'seawall.changes'::regclass
$$;

CREATE FUNCTION seawall.drop_triggers(watched regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  unused record;
BEGIN
  EXECUTE format('LOCK TABLE %s IN %s MODE NOWAIT', watched, seawall.lock_mode(watched));
  -- A table that readers don't know makes them look at the definitions in the same poll.
  INSERT INTO seawall.changes (relation) VALUES ('seawall.changes'::regclass);
  FOR unused IN SELECT t.tgname, t.tgrelid::regclass AS owner FROM pg_trigger t
    WHERE (t.tgrelid = watched OR t.tgrelid IN (SELECT relid FROM pg_partition_tree(watched))) AND t.tgparentid = 0
      AND t.tgname IN ('seawall_insert', 'seawall_update', 'seawall_delete', 'seawall_row', 'seawall_truncate')
  LOOP
    EXECUTE format('DROP TRIGGER %I ON %s', unused.tgname, unused.owner);
  END LOOP;
  FOR unused IN SELECT p.oid::regprocedure AS name FROM pg_proc p
    WHERE p.pronamespace = 'seawall'::regnamespace AND p.prorettype = 'trigger'::regtype
      AND NOT EXISTS (SELECT FROM pg_trigger t WHERE t.tgfoid = p.oid)
  LOOP
    EXECUTE format('DROP FUNCTION %s', unused.name);
  END LOOP;
END $$;

CREATE FUNCTION seawall.add_triggers(watched regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  key_columns text[] := seawall.key_columns(watched);
  -- A statement's trigger misses a write through a parent, straight to a partition, or by a subscription.
  for_each_row bool := (SELECT relkind = 'p' FROM pg_class WHERE oid = watched)
    OR EXISTS (SELECT FROM pg_inherits WHERE watched IN (inhrelid, inhparent))
    OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = watched);
  body text := seawall.trigger_body(key_columns, for_each_row);
  -- Named after its text, since a restore changes the tables' oids.
  function_name text := 'seawall.log_' || left(encode(sha256(convert_to(body, 'UTF8')), 'hex'), 24);
  -- Each trigger's name, its events, and what follows the table.
  triggers text[] := CASE WHEN for_each_row THEN ARRAY[
      ['seawall_row', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW'],
      ['seawall_truncate', 'TRUNCATE', '']]
    ELSE ARRAY[
      ['seawall_insert', 'INSERT', 'REFERENCING NEW TABLE new_rows'],
      ['seawall_update', 'UPDATE', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows'],
      ['seawall_delete', 'DELETE', 'REFERENCING OLD TABLE old_rows'],
      ['seawall_truncate', 'TRUNCATE', '']] END;
  one text[];
BEGIN
  IF array_length(triggers, 1) = (SELECT count(*) FROM pg_trigger t
      WHERE t.tgrelid = watched AND t.tgfoid = to_regproc(function_name) AND t.tgenabled = 'A')
    AND NOT EXISTS (SELECT FROM pg_partition_tree(watched) p JOIN pg_trigger t ON t.tgrelid = p.relid
      WHERE t.tgname = 'seawall_row' AND t.tgenabled <> 'A')
  THEN
    RETURN;
  END IF;
  PERFORM seawall.drop_triggers(watched);
  IF to_regproc(function_name) IS NULL THEN
    EXECUTE format('CREATE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER '
      'SET search_path = pg_catalog, pg_temp AS %L', function_name, body);
    -- It runs as its owner, who must never lose the right to write the log.
    EXECUTE format('ALTER FUNCTION %s() OWNER TO %s', function_name, seawall.log_owner());
    -- A role needs this to make a partition, which gets a copy of the trigger.
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s() TO PUBLIC', function_name);
  END IF;
  FOREACH one SLICE 1 IN ARRAY triggers LOOP
    EXECUTE format('CREATE TRIGGER %s AFTER %s ON %s %s EXECUTE FUNCTION %s(%L)',
      one[1], one[2], watched, one[3], function_name, key_columns);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %s', watched, one[1]);
  END LOOP;
END $$;

-- Calls `step` for each table. It waits for a lock only while it holds none, or a writer could be the
-- one that a deadlock fails. Writers queue behind that wait, so it is short.
CREATE FUNCTION seawall.for_each(tables text[], step regproc) RETURNS void LANGUAGE plpgsql SET lock_timeout = '1500ms' AS $$
DECLARE
  members regclass[] := ARRAY(SELECT member FROM unnest(tables) given, seawall.with_heirs(seawall.table_named(given)) member);
  give_up_at timestamptz := clock_timestamp() + interval '8 s';
  tried_at timestamptz;
  busy regclass;
BEGIN
  IF NOT pg_has_role(seawall.log_owner(), 'USAGE') THEN
    RAISE insufficient_privilege USING MESSAGE = format('the schema seawall belongs to the role %s', seawall.log_owner());
  END IF;
  LOOP
    tried_at := clock_timestamp();
    BEGIN
      IF busy IS NOT NULL THEN
        EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', busy, seawall.lock_mode(busy));
      END IF;
      FOREACH busy IN ARRAY members LOOP
        EXECUTE format('SELECT %s($1)', step) USING busy;
      END LOOP;
      RETURN;
    EXCEPTION WHEN lock_not_available THEN
      IF clock_timestamp() > give_up_at THEN
        RAISE;
      END IF;
    END;
    PERFORM pg_sleep_for(clock_timestamp() - tried_at + interval '10 ms');
  END LOOP;
END $$;

CREATE FUNCTION seawall.watch(VARIADIC tables text[]) RETURNS void LANGUAGE sql AS $$
  SELECT seawall.for_each(tables, 'seawall.add_triggers')
$$;

CREATE FUNCTION seawall.unwatch(VARIADIC tables text[]) RETURNS void LANGUAGE sql AS $$
  SELECT seawall.for_each(tables, 'seawall.drop_triggers')
$$;

-- Only a role with USAGE on the schema can reach them.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA seawall TO PUBLIC;

END IF;
END $seawall$;

SELECT seawall.watch(VARIADIC ARRAY[E'shops']::text[]);
