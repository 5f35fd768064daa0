//! Values that are equal and don't look it. For each type, every value is asked for, bound and as a
//! constant, while the rows come one by one.

use database_tests::mysql::run;

use super::{Bench, Case};
use crate::mysql::values::Value::{self, *};

struct Family {
    types: &'static [&'static str],
    stored: &'static [&'static str],
    /// In an order in which one's type could stick to the statement, and mislead the next.
    asked: &'static [Value],
}

const FAMILIES: [Family; 6] = [
    Family {
        types: &["TINYINT", "SMALLINT UNSIGNED", "MEDIUMINT", "MEDIUMINT UNSIGNED", "INT UNSIGNED"],
        // The last two are cut to the type's ends.
        stored: &["0", "1", "-1", "-1e30", "1e30"],
        asked: &[
            Tiny(-1),
            Int(-8_388_608),
            Signed(16_777_215),
            Unsigned(u32::MAX as u64),
            Text("-1"),
            Text("-0"),
            Text("1x"),
            Text(""),
            Float(1.0),
            Bytes(b"1"),
        ],
    },
    // As a `DOUBLE`, a large integer is equal to its neighbours.
    Family {
        types: &["BIGINT", "BIGINT UNSIGNED"],
        stored: &["9007199254740992", "9007199254740993", "-1", "18446744073709551614", "1e30"],
        asked: &[
            Double(9_007_199_254_740_992.0),
            Signed(9_007_199_254_740_993),
            Text("1x"),
            Text("9007199254740993"),
            Text("18446744073709551615"),
            Signed(-1),
            Signed(i64::MAX),
            Unsigned(u64::MAX),
        ],
    },
    Family {
        types: &[
            "VARCHAR(9) COLLATE utf8mb4_general_ci",
            "CHAR(70) COLLATE utf8mb4_unicode_ci",
            "VARCHAR(9) COLLATE utf8mb4_bin",
            "CHAR(9) COLLATE latin1_swedish_ci",
            "VARCHAR(9) COLLATE latin1_bin",
            "VARCHAR(9) COLLATE utf16_general_ci",
        ],
        stored: &["'S'", "'ss  '", "'ß'", "'s\u{1}'", "'y'", "'ü'", "' '", "'01'"],
        asked: &[Signed(1), Text("s "), Text("SS"), Text("ü"), Text("Y"), Text(""), Bytes(b"S")],
    },
    Family {
        types: &["BINARY(3)", "VARBINARY(3)"],
        stored: &["'a'", "'a '", "x'6100'", "''", "x'ff'", "'01'", "'é'"],
        asked: &[
            Signed(1),
            Bytes(b"a"),
            Bytes(b"a\0"),
            Bytes(b"a\0\0"),
            Bytes(b"\0\0\0"),
            Bytes(b"\xff"),
            Text("a "),
            Text("é"),
        ],
    },
    // The binlog has these as integers or as text, and they are not compared as either.
    Family {
        types: &["YEAR", "BIT(16)", "ENUM('2', '1')", "SET('2', '1')", "DECIMAL(9, 2)"],
        stored: &["2001", "'1'", "'2'"],
        asked: &[Signed(1), Signed(2001), Text("1"), Signed(49)],
    },
    Family {
        types: &["DATE", "DATETIME"],
        stored: &["20240229"],
        asked: &[Signed(20_240_229), Text("2024-02-29"), Text("24/2/29")],
    },
];

/// The two types, the value in the first, and one that is equal to it in the second.
const JOINS: [(&str, &str, &str, &str); 9] = [
    ("MEDIUMINT", "BIGINT", "-1", "-1"),
    ("TINYINT UNSIGNED", "INT", "255", "255"),
    ("INT", "VARCHAR(9)", "1", "'01'"),
    ("VARCHAR(9)", "INT", "'1x'", "1"),
    ("DECIMAL(9, 2)", "INT", "1", "1"),
    ("VARCHAR(9) COLLATE utf8mb4_unicode_ci", "VARCHAR(9) COLLATE latin1_bin", "'a'", "'A'"),
    ("VARCHAR(9) COLLATE utf8mb4_unicode_ci", "VARCHAR(9) COLLATE utf8mb3_bin", "'a'", "'A'"),
    ("VARCHAR(9) COLLATE latin1_bin", "VARCHAR(9) COLLATE utf8mb4_bin", "'é'", "'é '"),
    ("VARBINARY(9)", "VARCHAR(9) COLLATE latin1_bin", "x'e9'", "'é'"),
];

pub async fn spring(bench: &mut Bench) {
    for Family { types, stored, asked } in FAMILIES {
        for name in types {
            let create =
                format!("DROP TABLE IF EXISTS typed; CREATE TABLE typed (x {name}, KEY (x))");
            run(&bench.outside, &create).await;
            let sql =
                |value: &str| format!("SELECT COUNT(*) FROM typed /* {name} */ WHERE x = {value}");
            let bound = asked.iter().map(|it| Case { sql: sql("?"), values: vec![*it] });
            let cases: Vec<_> =
                bound.chain(asked.iter().map(|it| Case::of(&sql(&it.literal())))).collect();
            let inserts = stored.iter().map(|value| format!("INSERT INTO typed VALUES ({value})"));
            let unchanged = bench.try_all(&cases, inserts).await;
            assert!(unchanged.len() < cases.len(), "no value is found as {name}");
        }
    }
    for (first, second, value, equal) in JOINS {
        let create = format!(
            "DROP TABLE IF EXISTS one, two; CREATE TABLE one (id INT KEY, x {first}, KEY (x));
             CREATE TABLE two (x {second}, KEY (x)); INSERT INTO one VALUES (1, {value})"
        );
        run(&bench.outside, &create).await;
        let types = format!("/* {first} and {second} */");
        let cases = [
            format!("SELECT id FROM one JOIN two USING (x) WHERE id = ? {types}"),
            format!("SELECT id FROM one JOIN two ON two.x = one.x WHERE one.x = {value} {types}"),
            format!("SELECT COUNT(*) FROM two WHERE x IN (SELECT x FROM one WHERE id = ?) {types}"),
        ];
        let writes = [format!("INSERT INTO two VALUES ({equal})"), "DELETE FROM two".into()];
        bench.spring_all(&cases.map(|sql| Case::of(&sql)), writes).await;
    }
}
