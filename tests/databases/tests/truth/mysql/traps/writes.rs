//! Writes whose effect the binlog shows only in part, or not as rows.

use database_tests::mysql::run;

use super::{Bench, Case};

const SCHEMA: &str = "
    CREATE TABLE top (id INT PRIMARY KEY, code INT UNIQUE, name VARCHAR(9) UNIQUE);
    CREATE TABLE middle (id INT PRIMARY KEY, top INT, code INT, name VARCHAR(9),
        FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE ON UPDATE CASCADE,
        FOREIGN KEY (code) REFERENCES top (code) ON DELETE SET NULL ON UPDATE SET NULL,
        FOREIGN KEY (name) REFERENCES top (name) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE far.bottom (id INT PRIMARY KEY, middle INT,
        FOREIGN KEY (middle) REFERENCES near.middle (id) ON DELETE CASCADE);
    CREATE TABLE tree (id INT PRIMARY KEY, parent INT,
        FOREIGN KEY (parent) REFERENCES tree (id) ON DELETE CASCADE);
    CREATE TABLE made (id INT PRIMARY KEY, n INT, kept INT AS (n + 1) STORED,
        unkept INT AS (n + 2) VIRTUAL, KEY (kept), KEY (unkept));
    CREATE TABLE parts (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id)
        (PARTITION low VALUES LESS THAN (5), PARTITION high VALUES LESS THAN MAXVALUE);
    CREATE TABLE loose (id INT PRIMARY KEY, n INT);
    CREATE TABLE `odd ``name` (id INT PRIMARY KEY, n INT);
    CREATE TABLE late (id INT PRIMARY KEY, top INT);
    CREATE TABLE faces (name VARCHAR(9) COLLATE utf8mb4_bin, KEY (name));
    CREATE VIEW smiling AS SELECT name FROM faces WHERE name = '😀';
    CREATE VIEW inner_view AS SELECT id, n FROM loose;
    CREATE VIEW outer_view AS SELECT * FROM inner_view";

const QUERIES: [&str; 11] = [
    "SELECT * FROM middle WHERE id = ?",
    "SELECT * FROM far.bottom WHERE id = ?",
    "SELECT * FROM tree WHERE id = 3",
    "SELECT id FROM made WHERE kept = 2",
    "SELECT id FROM made WHERE unkept = 3",
    "SELECT n FROM parts WHERE id = ?",
    "SELECT n FROM loose WHERE id = ?",
    "SELECT n FROM outer_view WHERE id = ?",
    "SELECT n FROM `odd ``name` WHERE id = ?",
    "SELECT * FROM late WHERE id = ?",
    // The catalog shows its constant as '?'.
    "SELECT * FROM smiling",
];

const WRITES: &[&str] = &[
    "INSERT INTO faces VALUES ('😀')",
    // Cascades.
    "INSERT INTO top VALUES (1, 1, 'a'); INSERT INTO middle VALUES (1, 1, 1, 'a');
     INSERT INTO far.bottom VALUES (1, 1)",
    "UPDATE top SET id = 2",
    "UPDATE top SET code = 2",
    "UPDATE top SET name = 'A'",
    "UPDATE top SET name = 'A '",
    "INSERT INTO top VALUES (2, 2, 'b') ON DUPLICATE KEY UPDATE id = 3",
    "INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2)",
    "DELETE FROM tree WHERE id = 1",
    // It deletes the row and inserts the same.
    "REPLACE INTO top VALUES (3, 2, 'A ')",
    "INSERT INTO late VALUES (1, 3)",
    "ALTER TABLE late ADD FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE",
    "DELETE FROM top",
    // The key is gone by the time that its cascade is read.
    "INSERT INTO top VALUES (3, 3, 'c'); INSERT INTO late VALUES (1, 3)",
    "DELETE FROM top; ALTER TABLE late DROP FOREIGN KEY late_ibfk_1",
    // Generated columns.
    "INSERT INTO made (id, n) VALUES (1, 0)",
    "UPDATE made SET n = 1",
    "SET binlog_row_image = MINIMAL; UPDATE made SET n = 2; SET binlog_row_image = FULL",
    // Rows that move with no event of their own.
    "INSERT INTO parts VALUES (1, 1); INSERT INTO loose VALUES (1, 2)",
    "ALTER TABLE parts EXCHANGE PARTITION low WITH TABLE loose",
    "ALTER TABLE parts DROP PARTITION low",
    "UPDATE outer_view SET n = 3",
    "ALTER VIEW inner_view AS SELECT n AS id, id AS n FROM loose",
    "INSERT INTO loose VALUES (7, 1)",
    "/* first */ TRUNCATE /* second */ near . loose",
    "INSERT INTO loose VALUES (1, 1)",
    "USE far; TRUNCATE near.loose; USE near",
    "INSERT INTO loose VALUES (1, 1)",
    "/*!50000 TRUNCATE loose */",
    "DROP TABLE loose; CREATE TABLE loose (KEY (id)) SELECT 4 AS n, 1 AS id",
    // The rows are read when their columns are elsewhere.
    "UPDATE loose SET n = 5; ALTER TABLE loose MODIFY id INT FIRST; UPDATE loose SET n = 6",
    "RENAME TABLE loose TO away; UPDATE away SET n = 7; RENAME TABLE away TO loose",
    "RENAME TABLE loose TO far.loose; UPDATE far.loose SET n = 8; ALTER TABLE far.loose RENAME near.loose",
    "UPDATE loose SET n = 1",
    "INSERT INTO `odd ``name` VALUES (1, 1)",
    "TRUNCATE `odd ``name`",
    "INSERT INTO `odd ``name` VALUES (1, 1)",
    r#"SET sql_mode = ANSI_QUOTES; TRUNCATE "odd `name"; SET sql_mode = ''"#,
];

const ON_MARIADB: &[&str] = &[
    "SET STATEMENT lock_wait_timeout = 9 FOR TRUNCATE loose",
    "CREATE OR REPLACE TABLE loose (id INT KEY, n INT) SELECT 1 AS id, 1 AS n",
    "CREATE OR REPLACE TABLE loose (id INT KEY, n INT)",
];

pub async fn spring(bench: &mut Bench, is_mariadb: bool) {
    run(&bench.outside, SCHEMA).await;
    let writes = WRITES.iter().chain(if is_mariadb { ON_MARIADB } else { &[] });
    bench.spring_all(&QUERIES.map(Case::of), writes).await;
}
