//! Queries that look as if they read few rows, and don't. Each meets a change to every row in turn.

use super::{Bench, Case};

pub const SCHEMA: &str = "
    CREATE TABLE p (id INT PRIMARY KEY, a INT, n INT, KEY (a));
    CREATE TABLE c (k INT PRIMARY KEY, a INT, v INT, KEY (a));
    CREATE TABLE far.p LIKE p;
    INSERT INTO p VALUES (1, 2, 10), (2, 3, 20), (3, 1, 30), (4, NULL, 40);
    INSERT INTO c VALUES (1, 3, 11), (2, 1, 21), (3, 2, 31), (5, 9, 51);
    INSERT INTO far.p VALUES (1, 3, 12);
    CREATE VIEW swapped (a, id, n) AS SELECT id, a, n FROM p;
    CREATE VIEW largest AS SELECT * FROM p ORDER BY n DESC LIMIT 4;
    CREATE VIEW totals AS SELECT MIN(id) AS id, SUM(n) AS n FROM p;
    CREATE VIEW ranked AS SELECT id, SUM(n) OVER () AS n FROM p;
    CREATE VIEW unmatched AS SELECT id, n FROM p WHERE NOT EXISTS (SELECT 1 FROM c WHERE c.a = p.id + 1);
    CREATE VIEW either AS SELECT id, n FROM p WHERE id = 1 AND n > 0 XOR n > 15;
    CREATE VIEW negated AS SELECT id, n FROM p WHERE (id = 1) = 0;
    CREATE VIEW joined AS SELECT id, n, v FROM c RIGHT JOIN p ON k = p.a AND id = 1;
    CREATE VIEW far.own AS SELECT * FROM far.p;
    CREATE VIEW plain AS SELECT * FROM p;
    USE far; CREATE VIEW unqualified AS SELECT * FROM p";

const TRAPS: &[&str] = &[
    // Precedence.
    "SELECT n FROM p WHERE id = ? AND n > 0 XOR n > 15",
    "SELECT n FROM p WHERE n > 15 XOR n > 0 AND id = ?",
    "SELECT n FROM p WHERE id = ? AND n > 0 || n > 15",
    "SELECT n FROM p WHERE n > 15 || n > 0 AND id = ?",
    "SELECT n FROM p WHERE id = ? AND n IS NULL XOR n > 15",
    "SELECT n FROM p WHERE id = ? AND NOT n < 0 || n > 15",
    "SELECT n FROM p WHERE id = ? AND n BETWEEN 0 AND 99 || n > 15",
    "SELECT n FROM p WHERE id = ? AND n LIKE '%' XOR n > 15",
    "SELECT n FROM p WHERE id = ? AND n DIV 2 OR n > 15",
    "SELECT n FROM p WHERE id = ? AND n DIV 2 > 0 OR n > 15",
    "SELECT n FROM p WHERE id = ? AND n REGEXP '0' OR n > 15",
    "SELECT n FROM p WHERE id = ? AND n <=> 10 OR n > 15",
    "SELECT n FROM p WHERE id = ? AND BINARY n OR n > 15",
    "SELECT n FROM p WHERE id = ? AND BINARY n = 10 XOR n > 15",
    "SELECT n FROM p WHERE id = ? AND !n OR n > 15",
    "SELECT n FROM p WHERE id = ? AND INTERVAL 1 DAY + '2024-01-01' OR n > 15",
    "SELECT n FROM p WHERE id = ? AND '2024-01-01' + INTERVAL n DAY OR n > 15",
    "SELECT n FROM p WHERE id = ? AND n SOUNDS LIKE n OR n > 15",
    "SELECT n FROM p WHERE id = ? && n > 0 OR n > 15",
    "SELECT n FROM p WHERE id = ? AND n MOD 2 XOR n > 15",
    "SELECT n FROM p WHERE id = ? AND n > 1e0OR+n > 15",
    "SELECT n FROM p WHERE id = ? AND n > 1.0OR+n > 15",
    "SELECT n FROM p WHERE id = ? AND n > 1.OR+n > 15",
    "SELECT n FROM p WHERE id = ? AND n > .5OR+n > 15",
    "SELECT n FROM p WHERE id = ? AND n > 0.5XOR-n < -15",
    "SELECT n FROM p WHERE id = ? AND n > ''OR+n > 15",
    "SELECT n FROM p WHERE id = ? AND n > 0|| n > 15",
    "SELECT n FROM p WHERE id = ? AND n > 0||-n < -15",
    "SELECT n FROM p WHERE id = ? AND n > 0||~n",
    "SELECT n FROM p WHERE id = ? AND n > 0||!!n",
    "SELECT n FROM p WHERE id = ? AND n > 0||/**/n > 15",
    "SELECT n FROM p WHERE id = ? AND 0 <-n OR n > 15",
    "SELECT n FROM p WHERE id =-- 1\n 2",
    "SELECT n FROM p WHERE n >-- 1 AND id = 1\n 2",
    "SELECT n FROM p WHERE n &# 1 AND id = 1\n 255",
    "SELECT n FROM p WHERE n > 0#> 1 AND id = 1",
    "SELECT n FROM p WHERE n > 0#- 1 AND id = 1",
    "SELECT n FROM p WHERE n > 0 AND n#a AND id = 1",
    "SELECT n FROM p WHERE n */* AND id = 1 AND 2 */ 1",
    "SELECT n FROM p WHERE n > 0 /*+ AND id = 1 */",
    "SELECT n FROM p WHERE NOT id = ?",
    "SELECT n FROM p WHERE !id = 0",
    "SELECT n FROM p WHERE id = ? IS NOT TRUE",
    "SELECT n FROM p WHERE id = ? = 0",
    "SELECT n FROM p WHERE id = ? < 1",
    "SELECT n FROM p WHERE id = ? IN (0)",
    "SELECT n FROM p WHERE 0 = id = 0",
    "SELECT n FROM p WHERE 0 = id IN (?)",
    "SELECT n FROM p WHERE 6 DIV id = 2",
    "SELECT n FROM p WHERE 1 & id = ?",
    "SELECT n FROM p WHERE id = ? | 2",
    "SELECT n FROM p WHERE id = 3 BETWEEN 0 AND 5",
    "SELECT n FROM p WHERE n BETWEEN 0 AND id = 0",
    "SELECT n FROM p WHERE id = 1--1",
    // Comments, and text that looks like one.
    "SELECT n FROM p WHERE id = ? /*! OR n > 15 */",
    "SELECT n FROM p WHERE id = ? /*!50000 OR n > 15 */",
    "SELECT n FROM p WHERE n > 0 /*!999999 AND id = 1 */",
    "SELECT n FROM p WHERE n > 0 # AND id = 1",
    "SELECT n FROM p WHERE n > 0 -- \r AND id = 1",
    "SELECT n FROM p WHERE n > 0 # \r AND id = 1",
    "SELECT n FROM p WHERE n > 0 --\x01 AND id = 1",
    "SELECT n FROM p WHERE id = ? /* /* */ OR n > 15 # */",
    r"SELECT n FROM p WHERE '' <> '\' AND id = 1 -- '",
    // Values that aren't one.
    "SELECT n FROM p WHERE id IN (?, a + 2)",
    "SELECT n FROM p WHERE ? IN (id, a)",
    "SELECT n FROM p WHERE id NOT IN (?)",
    "SELECT n FROM p WHERE a <=> NULL",
    "SELECT n FROM p WHERE id = ? OR a IS NULL",
    "SELECT n FROM p WHERE id = 2 * ? LIMIT ?",
    "SELECT ? + 1, n FROM p WHERE n > ? AND id = 3 - ?",
    "SELECT n FROM p WHERE id = '0' '2'",
    "SELECT n FROM p WHERE id = 0x02 OR id = b'11' OR id = TRUE",
    // Outer joins keep the rows that have no match.
    "SELECT n, v FROM p LEFT JOIN c ON k = p.a AND id = ?",
    "SELECT n, v FROM p RIGHT JOIN c ON k = p.a AND k = ?",
    "SELECT n, v FROM p LEFT JOIN c ON k = p.a WHERE k = ? OR k IS NULL",
    "SELECT n, v FROM p LEFT JOIN c ON k = p.a WHERE id = ? AND k IS NULL",
    "SELECT n, v FROM p LEFT JOIN c ON k = p.a WHERE id = ? AND v = 22",
    "SELECT n, v FROM p JOIN c ON k = p.a WHERE id = ? AND v = 22",
    "SELECT n, v FROM p JOIN c ON k = p.a AND v = 22 WHERE id = ?",
    "SELECT n, v FROM p RIGHT JOIN c USING (a) WHERE a = 9",
    "SELECT n, v FROM p NATURAL RIGHT JOIN c WHERE a = 9",
    "SELECT n, v FROM p JOIN c ON c.a <=> p.a WHERE id = 4",
    "SELECT p.n, v, q.n FROM p LEFT JOIN (c JOIN p q ON q.id = c.a AND q.id = ?) ON k = p.a",
    "SELECT p.n, v, q.n FROM p LEFT JOIN c JOIN p q ON q.id = c.a ON k = p.a AND p.id = ?",
    "SELECT p.n, v, q.n FROM p JOIN c ON k = p.a AND p.id = ? RIGHT JOIN p q ON q.id = c.a",
    "SELECT p.n, v, q.n FROM p, c RIGHT JOIN p q ON q.id = c.a AND q.id = ? WHERE p.id = ?",
    "SELECT n, v FROM p STRAIGHT_JOIN c WHERE id = ?",
    "SELECT n, v, w FROM p JOIN c NATURAL RIGHT JOIN (SELECT id, n AS w FROM p) q WHERE p.id = ?",
    "SELECT n, v, w FROM p STRAIGHT_JOIN c NATURAL JOIN (SELECT id, n AS w FROM p) q WHERE p.id = ?",
    "SELECT n, v, w FROM p, c NATURAL JOIN (SELECT id, n AS w FROM p) q WHERE p.id = ?",
    "SELECT n, v, w FROM p LEFT JOIN c NATURAL JOIN (SELECT id, n AS w FROM p) q ON k = 1 WHERE p.id = ?",
    "SELECT n, v, w FROM p JOIN c NATURAL JOIN (SELECT id, n AS w FROM p) q ON k = 1 WHERE p.id = ?",
    "SELECT n, v, w FROM p CROSS JOIN c NATURAL JOIN (SELECT id, n AS w FROM p) q ON k = 1 WHERE p.id = ?",
    "SELECT STRAIGHT_JOIN n, v FROM p, c WHERE id = ?",
    "SELECT n, v FROM { OJ p LEFT OUTER JOIN c ON k = p.a AND id = ? }",
    // Each table is bounded only by the other.
    "SELECT n, v FROM p JOIN c ON k = p.a AND c.a = id + 0",
    "SELECT n, v FROM p JOIN c ON k = id",
    "SELECT p.n, q.n FROM p JOIN p q ON q.id = p.a WHERE p.id = ?",
    // Subqueries, wherever they are.
    "SELECT n FROM p WHERE NOT EXISTS (SELECT 1 FROM c WHERE k = p.a AND id = ?)",
    "SELECT n FROM p WHERE id = ? AND a NOT IN (SELECT a FROM c WHERE k <> 3)",
    "SELECT n FROM p WHERE id = 4 AND a NOT IN (SELECT a FROM c WHERE v = 52)",
    "SELECT 7 IN (SELECT a FROM c) FROM p WHERE id = ?",
    "SELECT id IN (SELECT a FROM c WHERE k <> 2) FROM p WHERE id = ?",
    "SELECT n FROM p WHERE id = ? AND (id IN (SELECT a FROM c WHERE k <> 2)) IS NULL",
    "SELECT n FROM p WHERE id IN (SELECT a FROM c WHERE k = ? UNION SELECT 2)",
    "SELECT n FROM p WHERE id IN (SELECT MAX(a) - 1 FROM c WHERE k = ?)",
    "SELECT n FROM p WHERE id IN (SELECT COUNT(*) FROM c WHERE k = ?)",
    "SELECT n FROM p WHERE id = ? AND a + 0 IN (SELECT MIN(a) FROM c)",
    "SELECT n FROM p WHERE id = ? AND id IN (SELECT MAX(a) DIV 9 FROM c)",
    "SELECT n FROM p WHERE id = ALL (SELECT a FROM c WHERE k = 7)",
    "SELECT n FROM p WHERE id > ANY (SELECT a FROM c WHERE k = 2)",
    "SELECT n FROM p WHERE id IN (SELECT id FROM c WHERE k = ?)",
    "SELECT (SELECT SUM(v) FROM c WHERE id = ?) FROM p WHERE id = ?",
    "SELECT (SELECT SUM(n) FROM c WHERE k = ?) FROM p",
    "SELECT n FROM p WHERE id IN (1, 2) ORDER BY (SELECT v FROM c WHERE k = id) % 2, n LIMIT 1",
    "SELECT n FROM p WHERE id = ? HAVING n > (SELECT SUM(v) % 2 * 99 FROM c)",
    "SELECT COUNT(*) FROM p WHERE id IN (1, 2) GROUP BY (SELECT v % 2 FROM c WHERE k = id)",
    "SELECT COUNT(*) OVER (PARTITION BY (SELECT v % 2 FROM c WHERE k = id)) FROM p WHERE id IN (1, 2)",
    "SELECT COUNT(*) OVER w FROM p WHERE id IN (1, 2) \
     WINDOW w AS (PARTITION BY (SELECT v % 2 FROM c WHERE k = id))",
    "SELECT GROUP_CONCAT(n ORDER BY (SELECT v % 2 FROM c WHERE k = id), n) FROM p WHERE id IN (1, 2)",
    "SELECT IF(n, CASE WHEN 1 THEN CAST((SELECT SUM(v) FROM c) AS CHAR) END, 0) FROM p WHERE id = ?",
    "SELECT p.n FROM p JOIN p q ON q.id = 2 AND (SELECT SUM(v) % 2 FROM c) WHERE p.id = ?",
    "SELECT (SELECT v FROM c WHERE k = p.a) FROM p WHERE id = ? GROUP BY p.a WITH ROLLUP",
    // What a name means.
    "SELECT a AS id, n FROM p WHERE id = ?",
    "SELECT a AS id, n FROM p HAVING id = ?",
    "SELECT a AS id, n FROM p HAVING (SELECT COUNT(*) FROM c WHERE k = id AND v % 2)",
    "SELECT a AS z, (SELECT v FROM c WHERE k = z) FROM p WHERE id = ?",
    "SELECT (SELECT SUM(v) FROM c WHERE a = 2) FROM p WHERE id = ?",
    "SELECT (SELECT SUM(v) FROM c p WHERE p.id = ?) FROM p WHERE id = ?",
    "SELECT (SELECT SUM(x.n) FROM (SELECT n FROM p) x WHERE id = ?) FROM p WHERE id = ?",
    "SELECT (SELECT SUM(X.n) FROM p X WHERE x.id = ?) FROM p x WHERE x.id = ?",
    "SELECT (SELECT SUM(v) FROM p q, c JOIN (SELECT 1) one ON id = k WHERE q.id = 2) FROM p WHERE id = ?",
    "SELECT c.n, p.v FROM p c, c p WHERE c.a = ? AND p.a = 2",
    "SELECT n FROM far.p WHERE id = ?",
    "SELECT near.p.n, far.p.n FROM near.p, far.p WHERE far.p.id = ?",
    "SELECT (SELECT SUM(n) FROM near.p WHERE far.p.id = ?) FROM far.p WHERE id = ?",
    "SELECT n FROM p WHERE _rowid = 2",
    "SELECT (SELECT SUM(v) FROM c, (SELECT 2 AS ' id') x WHERE k = id) FROM p WHERE id = ?",
    "SELECT (SELECT SUM(v) FROM c, (SELECT +id FROM p WHERE id = 2) x WHERE k = id) FROM p WHERE id = ?",
    "SELECT (SELECT SUM(v) FROM c, (SELECT 'id') x WHERE k + 0 = 2 AND id = 0 OR k = id) FROM p WHERE id = ?",
    // Common table expressions.
    "WITH p AS (SELECT k AS id, v AS n FROM c) SELECT n FROM p WHERE id = ?",
    "WITH p AS (SELECT a AS id, n FROM p) SELECT n FROM p WHERE id = ?",
    "WITH p AS (SELECT 1 AS id, 0 AS n) SELECT n FROM near.p WHERE id = ?",
    "WITH p AS (SELECT 1 AS id, 0 AS n) SELECT n FROM plain WHERE id = ?",
    "WITH x (a, id, n) AS (SELECT * FROM p) SELECT n FROM x WHERE id = ?",
    "WITH x AS (SELECT * FROM p) SELECT x.n, y.n FROM x, x y WHERE x.id = ?",
    "WITH x AS (SELECT * FROM c), c AS (SELECT 1 AS k) SELECT v FROM x WHERE k = ?",
    "WITH x AS (SELECT id, n FROM p) \
     SELECT n FROM (WITH x AS (SELECT a AS id, n FROM p) SELECT * FROM x) y WHERE id = ?",
    "SELECT n FROM (WITH p AS (SELECT 1 AS one) SELECT * FROM p) x, p WHERE id = ?",
    "WITH RECURSIVE r AS (SELECT * FROM p WHERE id = ? UNION SELECT p.* FROM r JOIN p ON p.id = r.a) \
     SELECT n FROM r",
    "WITH RECURSIVE c AS (SELECT id AS k, a, n FROM p WHERE id = ? \
     UNION SELECT p.* FROM c JOIN p ON p.id = c.a) SELECT n FROM c WHERE k = 3",
    // Rows that are left out decide what the others give.
    "SELECT n FROM (SELECT * FROM p ORDER BY n DESC LIMIT 4) x WHERE id = ?",
    "SELECT n FROM ((SELECT * FROM p) ORDER BY n DESC LIMIT 4) x WHERE id = ?",
    "SELECT n FROM ((SELECT * FROM p ORDER BY n DESC LIMIT 4)) x WHERE id = ?",
    "SELECT n FROM (SELECT MIN(id) AS id, SUM(n) AS n FROM p) x WHERE id = ?",
    "SELECT n FROM (SELECT id, SUM(n) AS n FROM p) x WHERE id = ?",
    "SELECT n FROM (SELECT id, BIT_XOR(n) AS n FROM p) x WHERE id = ?",
    "SELECT n FROM (SELECT id, 1 + (SELECT SUM(p.n)) AS n FROM p) x WHERE id = ?",
    "SELECT id FROM (SELECT id FROM p HAVING SUM(n) % 2 = 0) x WHERE id = ?",
    "SELECT n FROM (SELECT id, SUM(n) OVER () AS n FROM p) x WHERE id = ?",
    "SELECT n FROM (SELECT id, SUM(SUM(n)) OVER () AS n FROM p GROUP BY id) x WHERE id = ?",
    "SELECT n FROM (SELECT id, LEAD(n) OVER (ORDER BY id) AS n FROM p) x WHERE id = ?",
    "SELECT n FROM (SELECT a, SUM(n) AS n FROM p GROUP BY a WITH ROLLUP) x WHERE a <=> NULL",
    "SELECT n FROM (SELECT id, n FROM p UNION ALL SELECT a, v FROM c) x WHERE id = ?",
    "SELECT id FROM (SELECT id FROM p EXCEPT SELECT a FROM c) x WHERE id = ?",
    "SELECT n FROM (SELECT a AS id, n FROM p) x WHERE id = ?",
    "SELECT n FROM (SELECT id - 1 AS id, n FROM p) x WHERE id = ?",
    "SELECT n FROM (SELECT IFNULL(a, 1) AS a, n FROM p) x WHERE a = ?",
    "SELECT n FROM (SELECT 1 AS id, n FROM p) x WHERE id = ?",
    "SELECT n, v FROM (SELECT * FROM p RIGHT JOIN c USING (a)) x WHERE a = 9",
    "WITH x (q, r, s, t, u) AS (SELECT * FROM p JOIN c USING (a)) SELECT s FROM x WHERE q = ?",
    "WITH x (q, r, s, t, u) AS (SELECT * FROM p RIGHT JOIN c USING (a)) SELECT s, u FROM x WHERE r = ?",
    "SELECT n FROM p WHERE id = ? UNION SELECT n FROM p",
    // Views.
    "SELECT n FROM swapped WHERE id = ?",
    "SELECT n FROM largest WHERE id = ?",
    "SELECT n FROM totals WHERE id = ?",
    "SELECT n FROM ranked WHERE id = ?",
    "SELECT n FROM unmatched WHERE id = ?",
    "SELECT n FROM either",
    "SELECT n FROM negated",
    "SELECT n, v FROM joined",
    "SELECT n FROM far.own WHERE id = ?",
    "SELECT n FROM far.unqualified WHERE id = ?",
];

const ON_MYSQL: &[&str] = &[
    "SELECT n FROM p WHERE n > 0 /*M! AND id = 1 */",
    "SELECT n FROM (SELECT * FROM p) x (a, id, n) WHERE id = ?",
    "SELECT n, v FROM p LEFT JOIN LATERAL (SELECT v FROM c WHERE k = p.a AND id = ?) x ON TRUE",
    "SELECT n, v FROM p, LATERAL (SELECT SUM(v) AS v FROM c WHERE k = p.a AND id = ?) x",
    "SELECT (SELECT SUM(v) FROM (SELECT v FROM c WHERE k = id) x, p q WHERE q.id = 2) FROM p WHERE id = ?",
    "SELECT n FROM p WHERE id = ? AND n MEMBER OF ('[10]') OR n > 15",
    "SELECT n FROM (TABLE p) x WHERE id = ?",
    "SELECT n FROM p WHERE id = ? UNION SELECT v FROM (TABLE c) x",
    "SELECT * FROM p WHERE id = ? UNION TABLE c",
    "SELECT * FROM (VALUES ROW((SELECT SUM(v) FROM c))) x",
    "WITH P AS (SELECT 1 AS id, 0 AS n) SELECT n FROM p WHERE id = ?",
];

const ON_MARIADB: &[&str] = &[
    "SELECT n FROM p WHERE id = ? /*M! OR n > 15 */",
    "SELECT j.x FROM JSON_TABLE((SELECT JSON_ARRAY(SUM(v)) FROM c), '$[*]' COLUMNS (x INT PATH '$')) j",
    "SELECT id FROM (SELECT id FROM p ORDER BY SUM(n)) x WHERE id = ?",
    "SELECT n FROM (SELECT * FROM p ORDER BY n DESC FETCH FIRST 4 ROWS ONLY) x WHERE id = ?",
    "SELECT n FROM (SELECT * FROM p ORDER BY n OFFSET 1 ROWS) x WHERE id = 2",
    "SELECT n FROM (SELECT id, ROWNUM() AS n FROM p) x WHERE id = 2",
    "WITH P AS (SELECT a AS id, n FROM near.p) SELECT n FROM p WHERE id = ?",
];

pub const UNDER_MODES: [(&str, &[&str]); 2] = [
    (
        "PIPES_AS_CONCAT,HIGH_NOT_PRECEDENCE",
        &[
            "SELECT n FROM p WHERE id = 0 || 2",
            "SELECT n FROM p WHERE id = ? || id = 0",
            "SELECT n FROM p WHERE NOT id = 0",
            "SELECT n FROM p WHERE NOT NOT id = ?",
        ],
    ),
    (
        "ANSI_QUOTES,NO_BACKSLASH_ESCAPES",
        &[
            r#"SELECT n FROM p WHERE id = "id""#,
            r#"SELECT n FROM (SELECT 2 AS "1") x, p WHERE id = "1""#,
            r#"SELECT v FROM "c" WHERE "k" = ?"#,
            r"SELECT n FROM p WHERE id = ? AND '' <> '\' OR n > 15 -- '",
        ],
    ),
];

/// Each changes one row. In the end, all rows have their keys again.
pub fn writes() -> Vec<String> {
    let mut writes = Vec::new();
    let tables: [(_, _, _, &[_]); 3] = [
        ("p", "id", "n", &[1, 2, 3, 4]),
        ("c", "k", "v", &[1, 2, 3, 5]),
        ("far.p", "id", "n", &[1]),
    ];
    for (table, id, payload, rows) in tables {
        for row in rows {
            writes.push(format!("UPDATE {table} SET {payload} = {payload} + 1 WHERE {id} = {row}"));
        }
    }
    let others = [
        "INSERT INTO p VALUES (0, 8, 90)",
        "DELETE FROM p WHERE id = 0",
        "INSERT INTO c VALUES (7, NULL, 71)",
        "DELETE FROM c WHERE k = 7",
        "UPDATE c SET k = 8, a = 10 WHERE k = 2",
        "UPDATE c SET k = 2, a = 1 WHERE k = 8",
        "UPDATE c SET k = 8, a = 8 WHERE k = 3",
        "UPDATE c SET k = 3, a = 2 WHERE k = 8",
        "UPDATE c SET a = 2 WHERE k = 5",
        "UPDATE c SET a = 9 WHERE k = 5",
    ];
    writes.into_iter().chain(others.map(String::from)).collect()
}

pub async fn spring(bench: &mut Bench, is_mariadb: bool) {
    let own = if is_mariadb { ON_MARIADB } else { ON_MYSQL };
    let cases: Vec<_> = TRAPS.iter().chain(own).copied().map(Case::of).collect();
    bench.spring_all(&cases, writes()).await;
}
