//! A query's parameters, and the values that they have for each key.

use sqlx::Postgres;
use sqlx::encode::{Encode, IsNull};
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo, types::Oid};
use sqlx::{Arguments, Type};

use super::values::Kind;
use crate::dice::{VALUES, value_for};

/// With this key, `Int2` is null.
const NULL_KEY: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter {
    Int2,
    Int4,
    Int8,
    Integers,
    Text,
    Texts,
    Numeral,
    Uuid,
    Bytes,
}

impl Parameter {
    pub const ALL: [Self; 9] = {
        use Parameter::*;
        [Int2, Int4, Int8, Integers, Text, Texts, Numeral, Uuid, Bytes]
    };

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Int2 => "int2",
            Self::Int4 => "int4",
            Self::Int8 => "int8",
            Self::Integers => "int8[]",
            Self::Text | Self::Numeral => "text",
            Self::Texts => "text[]",
            Self::Uuid => "uuid",
            Self::Bytes => "bytea",
        }
    }

    fn values(self, key: usize) -> (usize, usize) {
        let value = value_for(self as usize, key);
        (value, (value + 3) % VALUES)
    }

    /// Its value as SQL.
    pub fn literal(self, key: usize) -> String {
        let (value, other) = self.values(key);
        let array =
            |kind: Kind| format!("ARRAY[{}, NULL, {}]", kind.literal(value), kind.literal(other));
        let literal = match self {
            Self::Int2 if key == NULL_KEY => "NULL".into(),
            Self::Int2 | Self::Int4 | Self::Int8 => Kind::Integer.literal(value),
            Self::Integers => array(Kind::Integer),
            Self::Text => Kind::Text.literal(value),
            Self::Texts => array(Kind::Text),
            Self::Numeral => Kind::Numeral.literal(value),
            Self::Uuid => Kind::Uuid.literal(value),
            Self::Bytes => Kind::Bytes.literal(value),
        };
        format!("{literal}::{}", self.type_name())
    }

    /// Adds the same value, as the driver sends it.
    pub fn bind(self, key: usize, arguments: &mut PgArguments) {
        let (value, other) = self.values(key);
        let text = |value| Some(Kind::Text.text(value));
        let added = match self {
            Self::Int2 => arguments.add((key != NULL_KEY).then_some(value as i16 + 1)),
            Self::Int4 => arguments.add(value as i32 + 1),
            Self::Int8 => arguments.add(value as i64 + 1),
            Self::Integers => arguments.add([Some(value as i64 + 1), None, Some(other as i64 + 1)]),
            Self::Text => arguments.add(text(value)),
            Self::Texts => arguments.add([text(value), None, text(other)]),
            Self::Numeral => arguments.add(Kind::Numeral.text(value)),
            Self::Uuid => arguments.add(Uuid(0xa0 + value as u128)),
            Self::Bytes => arguments.add([0, 0xf0 + value as u8]),
        };
        added.unwrap();
    }
}

/// It spares the tests a dependency.
struct Uuid(u128);

impl Type<Postgres> for Uuid {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(2950))
    }
}

impl Encode<'_, Postgres> for Uuid {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.0.to_be_bytes());
        Ok(IsNull::No)
    }
}
