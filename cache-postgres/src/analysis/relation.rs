//! Tables and views, as the catalog has them.

use cache_core::database::{COLUMN_BITS, MOST_KEY_COLUMNS};
use serde::Deserialize;
use sqlx::{AssertSqlSafe, PgConnection, Row};

use crate::error::Error;

#[derive(Deserialize)]
pub(crate) struct Relation {
    /// Its oid, or that of the table that it is a partition of.
    pub root: u32,
    /// The name of that, for a person.
    pub shown: String,
    pub schema: String,
    pub name: String,
    kind: char,
    pub is_unlogged: bool,
    /// Whether it has partitions, heirs or a parent.
    pub is_in_family: bool,
    pub has_row_security: bool,
    pub is_watched: bool,
    /// As its trigger lists them.
    key_columns: Vec<String>,
    pub columns: Vec<Column>,
    /// A view's query, or the policies that apply.
    pub texts: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Column {
    pub name: String,
    type_oid: u32,
    pub is_deterministic: bool,
    pub is_readable: bool,
    /// 0 if it is unique, 1 if it ends a unique index, and else 2. A lower one has fewer rows to a value.
    pub rank: u8,
}

/// Types in which two values are equal just if their texts are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Integer,
    Text,
    Uuid,
    Bytes,
}

impl Class {
    /// The class of a type or of its elements, and whether it is an array.
    pub fn of_type(oid: u32) -> Option<(Self, bool)> {
        Some(match oid {
            20 | 21 | 23 => (Self::Integer, false),
            1005 | 1007 | 1016 => (Self::Integer, true),
            25 | 1043 => (Self::Text, false),
            1009 | 1015 => (Self::Text, true),
            2950 => (Self::Uuid, false),
            2951 => (Self::Uuid, true),
            17 => (Self::Bytes, false),
            1001 => (Self::Bytes, true),
            _ => return None,
        })
    }

    /// By the name that a plan has for a type.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "smallint" | "integer" | "bigint" => Self::Integer,
            "text" | "character varying" => Self::Text,
            "uuid" => Self::Uuid,
            "bytea" => Self::Bytes,
            _ => return None,
        })
    }

    /// What a trigger logs for `value` in the key column at `place`. `seawall.hashes_sql` has the same.
    pub fn hash_sql(self, value: &str, place: usize) -> String {
        let text = match self {
            Self::Bytes => format!("encode({value}, 'hex')"),
            _ => format!("{value}::text"),
        };
        format!("(hashtextextended({text} COLLATE \"C\", 0) << {COLUMN_BITS}) | {place}")
    }
}

impl Column {
    /// Whether it is a `char(n)`, a `name` or a float, to which a key is cast without being asked.
    pub fn is_lossy(&self) -> bool {
        matches!(self.type_oid, 1042 | 19 | 700 | 701)
    }

    pub fn class(&self) -> Option<Class> {
        let (class, is_array) = Class::of_type(self.type_oid)?;
        (!is_array && self.is_deterministic).then_some(class)
    }
}

impl Relation {
    pub fn is_view(&self) -> bool {
        self.kind == 'v'
    }

    pub fn is_table(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The column's place among those that the trigger hashes, if it still has a type for that.
    pub fn key_place(&self, column: &Column) -> Option<usize> {
        let mark = if column.class()? == Class::Bytes { "b:" } else { "t:" };
        let mut listed = self.key_columns.iter().take(MOST_KEY_COLUMNS);
        listed.position(|key| key.strip_prefix(mark) == Some(&column.name))
    }
}

/// `oids` is a query for them.
pub(crate) async fn describe_relations(
    connection: &mut PgConnection,
    oids: &str,
) -> Result<Vec<Relation>, Error> {
    let sql = format!("WITH wanted (oid) AS ({oids})\n{}", include_str!("../sql/relations.sql"));
    let row = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_one(connection).await?;
    serde_json::from_str(row.try_get(0)?).map_err(|_| Error::unreadable("the catalog"))
}
