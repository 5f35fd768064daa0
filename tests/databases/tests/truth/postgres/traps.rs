//! Queries whose plans look as if they read few rows, and don't. Chance alone makes them too seldom
//! for a quick run, so the seeds take turns at them.

use super::arguments::Parameter;
use super::queries::Writer;

/// Each is a query after its `SELECT`. `@x`, `@y` and `@z` are tables, and `@i`, `@j`, `@s` and `@m` values.
const TRAPS: [&str; 26] = [
    // Above a union, a plan names only the first branch's columns.
    "y.id, y.n FROM (SELECT a FROM t0 WHERE id = @i UNION SELECT a FROM t0 WHERE id = @j) x \
     LEFT JOIN @y y ON y.id = x.a",
    // Older servers print the subqueries' results as `$0` and `$1`.
    "x.id, x.n FROM @x x WHERE x.n + @i >= (SELECT count(*) FROM @y WHERE id = 1) \
     AND x.id = (SELECT a FROM @z WHERE id = @i ORDER BY n, a LIMIT 1)",
    "@hundred + (SELECT 1), x.n FROM @x x \
     WHERE x.id = (SELECT a FROM @z WHERE id = @i ORDER BY n, a LIMIT 1)",
    // Casts and collations make unequal values equal, and a plan doesn't show them all.
    "x.id, x.n FROM @x x WHERE x.m::int = @i",
    "x.id, x.n FROM @x x WHERE x.id = @m::int",
    "x.id, x.n FROM @x x WHERE x.s = @s COLLATE @collation",
    "x.id, x.n FROM @x x WHERE x.s = unpadded(@s)",
    "x.id, x.n FROM @x x WHERE x.s = (CASE WHEN true THEN @s::varchar ELSE ''::bpchar END)::text",
    // A plan has the names of an alias, and only the result of a function.
    "x.id, x.n FROM t0 x (a, id) WHERE x.id = @i",
    "x.n, t1_total() FROM t1 x WHERE x.id = @i",
    "x.n, t0_total() FROM t2 x WHERE x.id = @i",
    // More rows than a chain may start from.
    "y.id, y.n FROM crowd LEFT JOIN @y y ON y.id = crowd.member WHERE crowd.team = @i",
    // Rows that are left out decide what the others give.
    "x.id, x.n FROM @y y LEFT JOIN (SELECT id, n FROM @x ORDER BY n, id LIMIT 6) x ON x.id = y.a \
     WHERE y.id = @i",
    "x.id, x.n FROM @y y LEFT JOIN (SELECT id, sum(n) OVER () n FROM @x) x ON x.id = y.a WHERE y.id = @i",
    "x.id, x.a FROM @y y LEFT JOIN (SELECT DISTINCT ON (a) id, a FROM @x ORDER BY a, id) x ON x.id = y.a \
     WHERE y.id = @i",
    // These joins keep the rows that have no match.
    "x.id, x.n, y.n FROM @x x LEFT JOIN @y y ON y.id = x.a AND x.id = @i",
    "x.id, x.n FROM @x x WHERE NOT EXISTS (SELECT FROM @y y WHERE y.id = x.a AND x.id = @i)",
    "x.id, x.n FROM @x x WHERE x.id = @i OR x.n > 50",
    // A plan for null arguments could leave out every partition of the first scan.
    "x.id, x.n, (SELECT count(*) FROM parted WHERE s = 'a') FROM parted x WHERE x.@partition_key = @i",
    // A subquery that several branches run is printed only for the first.
    "x.id, (SELECT sum(n) FROM @y WHERE id = x.a) FROM parted x WHERE x.id = @i",
    "x.id FROM (SELECT id, @i k FROM t0 UNION ALL SELECT id, @j::int8 FROM t0) x \
     WHERE 50 < (SELECT sum(n) FROM t1 WHERE id = x.k) AND x.id = 1",
    // A view keeps the names that its table's columns once had.
    "x.id, x.n FROM plain1 x WHERE x.a = @i",
    // A view sees rows that its reader may not, and so do the subqueries of a policy.
    "y.id, y.n FROM plain0 x LEFT JOIN shown y ON y.id = x.a WHERE x.id = @i",
    "y.id, y.n FROM shown x LEFT JOIN @y y ON y.id = x.a WHERE x.id = @i",
    "x.id, x.n FROM t2 x WHERE x.id = @i",
    // A partition's own policies don't apply to a query on its table.
    "x.id FROM parted x WHERE x.id = @i AND 50 < (SELECT sum(n) FROM t0 WHERE id = x.a)",
];

/// From here on, they are traps only under row security.
const FIRST_FOR_TENANTS: usize = 22;

pub fn needs_tenant(turn: usize) -> bool {
    turn % TRAPS.len() >= FIRST_FOR_TENANTS
}

impl Writer<'_> {
    pub fn trap(&self, turn: usize) -> String {
        let mut parts = TRAPS[turn % TRAPS.len()].split('@');
        let start = parts.next().unwrap();
        let fill = |part: &str| {
            let end = part.find(|c: char| !c.is_ascii_lowercase() && c != '_');
            let (name, rest) = part.split_at(end.unwrap_or(part.len()));
            self.filling(name) + rest
        };
        format!("SELECT q::text FROM (SELECT {start}{}) q", parts.map(fill).collect::<String>())
    }

    fn filling(&self, name: &str) -> String {
        match name {
            "x" | "y" | "z" => self.dice.pick(&["t0", "t1", "t2"]).into(),
            "i" => self.parameter(Parameter::Int8),
            "j" => self.parameter(Parameter::Int4),
            "s" => self.parameter(Parameter::Text),
            "m" => self.parameter(Parameter::Numeral),
            "collation" if self.has_loose_collation() => "loose".into(),
            "collation" => "\"C\"".into(),
            "hundred" => ["(SELECT 1)"; 100].join(" + "),
            "partition_key" => self.schema.partition_key.into(),
            _ => panic!("no trap has @{name}"),
        }
    }
}
