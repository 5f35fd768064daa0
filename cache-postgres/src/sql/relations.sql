-- Describes the relations in `wanted`, for `analysis/relation.rs`. Any role may run it.
SELECT coalesce(json_agg(json_build_object(
  'root', coalesce(pg_partition_root(c.oid), c.oid)::oid::int8,
  'shown', coalesce(pg_partition_root(c.oid), c.oid)::regclass::text,
  'schema', n.nspname,
  'name', c.relname,
  'kind', c.relkind,
  'is_unlogged', c.relpersistence <> 'p',
  'is_in_family', family.is_member,
  'has_row_security', row_security_active(c.oid),
  'is_watched', CASE
    WHEN triggers.names @> '{seawall_row}' THEN c.relispartition OR triggers.names @> '{seawall_truncate}'
    ELSE NOT family.is_member AND NOT EXISTS (SELECT FROM pg_subscription_rel s WHERE s.srrelid = c.oid)
      AND triggers.names @> '{seawall_insert,seawall_update,seawall_delete,seawall_truncate}' END,
  'key_columns', coalesce((
    SELECT convert_from(substr(t.tgargs, 1, length(t.tgargs) - 1), getdatabaseencoding())::text[]
    FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgname IN ('seawall_update', 'seawall_row') LIMIT 1), '{}'),
  'columns', (SELECT coalesce(json_agg(json_build_object(
      'name', a.attname,
      'type_oid', a.atttypid::int8,
      'is_deterministic', coalesce((SELECT l.collisdeterministic FROM pg_collation l WHERE l.oid = a.attcollation), true),
      'is_readable', has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, a.attnum, 'SELECT'),
      'rank', coalesce((SELECT min(CASE WHEN i.indnkeyatts = 1 THEN 0 ELSE 1 END) FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indkey[i.indnkeyatts - 1] = a.attnum), 2))), '[]')
    FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
  'texts', array_remove(ARRAY(
    SELECT pg_get_viewdef(c.oid) WHERE c.relkind = 'v'
    UNION ALL
    SELECT pg_get_expr(p.polqual, c.oid) FROM pg_policy p
    WHERE p.polrelid = c.oid AND p.polcmd IN ('r', '*') AND row_security_active(c.oid)), NULL)
) ORDER BY c.oid), '[]')::text
FROM wanted JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace,
LATERAL (SELECT ARRAY(SELECT t.tgname::text FROM pg_trigger t WHERE t.tgrelid = c.oid AND t.tgenabled = 'A')) triggers (names),
LATERAL (SELECT c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits i WHERE c.oid IN (i.inhrelid, i.inhparent))) family (is_member)
WHERE c.relkind NOT IN ('i', 'I', 't', 'c')
