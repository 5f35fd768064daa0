//! Rows are followed by text in lower case and without trailing spaces. Under any collation for which
//! that is done, no other printable ASCII strings may be equal.

use database_tests::mysql::{pool, run, unhurried};
use database_tests::{config, start};
use seawall::Mode;
use seawall::mysql::watch;
use sqlx::{AssertSqlSafe, MySqlPool};
use test_servers::MySql;

/// Longer than two characters, and one letter in some language, or what that letter is equal to.
const CONTRACTIONS: [&str; 16] = [
    "dzs", "ddz", "ddzs", "ccs", "ggy", "lly", "nny", "ssz", "tty", "zzs", "cscs", "sch", "c'h",
    "ngh", "l.l", "aaa",
];
/// A table has at most 64 indexes.
const COLUMNS: usize = 60;

fn strings() -> Vec<String> {
    let characters = || (' '..='~').map(String::from);
    let pairs = characters().flat_map(|first| characters().map(move |it| format!("{first}{it}")));
    let cases = |it: &str| [it.into(), it.to_uppercase(), it[..1].to_uppercase() + &it[1..]];
    let longer = CONTRACTIONS.into_iter().flat_map(cases);
    [String::new()].into_iter().chain(characters()).chain(pairs).chain(longer).collect()
}

/// Some strings that are equal under the collation, and not after folding.
async fn wrongly_equal(pool: &MySqlPool, collation: &str) -> Option<String> {
    let character_set = collation.split('_').next().unwrap();
    let sql = format!(
        "SELECT GROUP_CONCAT(QUOTE(text)) FROM strings
         GROUP BY CONVERT(text USING {character_set}) COLLATE `{collation}`
         HAVING MIN(folded) <> MAX(folded) LIMIT 1"
    );
    sqlx::query_scalar(AssertSqlSafe(sql)).fetch_optional(pool).await.unwrap()
}

#[tokio::test]
async fn text_is_equal_only_as_it_is_folded() {
    let server = MySql::start();
    let database = server.create_database();
    let pool = pool(&server.url(&database));
    let row = |text: &String| {
        let hex = |text: &str| text.bytes().map(|it| format!("{it:02x}")).collect::<String>();
        format!("(x'{}', x'{}')", hex(text), hex(text.to_lowercase().trim_end_matches(' ')))
    };
    let rows = strings().iter().map(row).collect::<Vec<_>>().join(", ");
    run(&pool, "CREATE TABLE strings (text VARCHAR(4), folded VARBINARY(4))").await;
    run(&pool, &format!("INSERT INTO strings VALUES {rows}")).await;
    assert!(wrongly_equal(&pool, "utf8mb4_roman_ci").await.is_some(), "there, I is J");

    // MariaDB's newer collations each serve several character sets.
    let list = match server.is_mariadb() {
        true => "SELECT full_collation_name FROM collation_character_set_applicability",
        false => "SELECT collation_name FROM collations",
    };
    let list = server.run("information_schema", list);
    let collations: Vec<_> = list.lines().collect();
    for (table, collations) in collations.chunks(COLUMNS).enumerate() {
        let column = |it: &&str| format!("`{it}` VARCHAR(4) COLLATE `{it}`, KEY (`{it}`)");
        let columns = collations.iter().map(column).collect::<Vec<_>>().join(", ");
        run(&pool, &format!("CREATE TABLE t{table} ({columns})")).await;
    }

    let _isolation = start(config(Mode::Memory)).await.isolate();
    watch(&pool).await.unwrap();
    let db = unhurried(pool.clone()).follow().await.unwrap();
    let (mut by_rows, mut faults) = (Vec::new(), Vec::new());
    for (place, collation) in collations.into_iter().enumerate() {
        let sql = format!("SELECT 1 FROM t{} WHERE `{collation}` = ?", place / COLUMNS);
        let explained = db.explain(&sql).await.unwrap();
        assert!(explained.is_followed(), "{sql}: {explained}");
        if explained.whole_tables().next().is_none() {
            by_rows.push(collation);
            let strings = wrongly_equal(&pool, collation).await;
            faults.extend(strings.map(|strings| format!("{collation}: {strings}")));
        }
    }
    println!("{} collations give rows: {by_rows:?}", by_rows.len());
    assert!(faults.is_empty(), "{faults:#?}");
    for common in ["utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_bin", "latin1_swedish_ci"] {
        assert!(by_rows.contains(&common), "{common} gives no rows");
    }
}
