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
