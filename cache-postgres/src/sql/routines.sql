-- The users' functions, operators and casts that have one of the names in $1 or $2, and the
-- collations and domains under which unequal texts can be equal. It is for `analysis/calls.rs`.
WITH named (name, function, is_call) AS (
  SELECT p.proname::text, p.oid, true FROM pg_proc p WHERE p.proname = ANY ($1::name[]) AND p.oid >= 16384
  UNION ALL
  SELECT o.oprname::text, o.oprcode::oid, false FROM pg_operator o WHERE o.oid >= 16384 AND o.oprname::text = ANY ($2)
  UNION ALL
  SELECT t.name, k.castfunc, false
  FROM pg_cast k, unnest(ARRAY[split_part(format_type(k.casttarget, NULL), ' ', 1),
    (SELECT typname::text FROM pg_type WHERE oid = k.casttarget)]) t (name)
  WHERE k.oid >= 16384 AND t.name = ANY ($2)
)
SELECT json_build_object(
  'routines', (SELECT coalesce(json_agg(json_build_object(
      'name', named.name,
      'is_call', named.is_call,
      'volatility', p.provolatile,
      'is_trusted', (p.provolatile = 'i' AND (x.extname IS NOT NULL OR (p.prokind <> 'a' AND l.lanname IN ('c', 'internal'))))
        OR coalesce(x.extname IN ('pg_trgm', 'pgcrypto', 'unaccent', 'uuid-ossp'), false),
      'can_be_inlined', l.lanname = 'sql' AND p.pronargs > 0,
      'body', CASE WHEN l.lanname IN ('c', 'internal') THEN ''
        ELSE coalesce(pg_get_function_sqlbody(p.oid), p.prosrc) END)), '[]')
    FROM named JOIN pg_proc p ON p.oid = named.function JOIN pg_language l ON l.oid = p.prolang
    LEFT JOIN pg_depend d ON d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.deptype = 'e'
    LEFT JOIN pg_extension x ON x.oid = d.refobjid),
  'names_loose_collation', EXISTS (
    SELECT FROM pg_collation c WHERE NOT c.collisdeterministic AND (c.collname::text = ANY ($2)
      OR EXISTS (SELECT FROM pg_type t WHERE t.typname = ANY ($2::name[]) AND t.typcollation = c.oid)))
)::text
