//! Gets the bound values back out of sqlx, which has no method for that.
//!
//! An `Encode` is handed the buffer of all values before it, and only `Debug` shows their types. Neither
//! is promised to stay, so both are tried on known values first. If that fails, no value is known, and
//! statements depend on whole tables.

use std::cell::Cell;
use std::sync::LazyLock;

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::mysql::{MySqlArguments, MySqlTypeInfo};
use sqlx::{Arguments, Encode, MySql, Type};

use crate::bytes::{Bytes, has_bit, unsigned};
use crate::keys::Value;

static CAN_READ: LazyLock<bool> = LazyLock::new(|| {
    let can_read = reads_known_values() == Some(true);
    if !can_read {
        tracing::warn!(
            "this version of sqlx hides bound values, so statements depend on whole tables; upgrade Seawall"
        );
    }
    can_read
});

#[derive(Default)]
pub(crate) struct BoundValues {
    pub values: Vec<Value>,
    /// The names of their types, which hold no `*/`.
    pub types: String,
}

impl BoundValues {
    pub fn of(arguments: &MySqlArguments) -> Option<Self> {
        CAN_READ.then(|| read(arguments))?
    }
}

struct BufferTaker<'a>(&'a Cell<Vec<u8>>);

impl Type<MySql> for BufferTaker<'_> {
    fn type_info() -> MySqlTypeInfo {
        <i8 as Type<MySql>>::type_info()
    }
}

impl Encode<'_, MySql> for BufferTaker<'_> {
    fn encode_by_ref(&self, buffer: &mut Vec<u8>) -> Result<IsNull, BoxDynError> {
        self.0.set(std::mem::take(buffer));
        Ok(IsNull::Yes)
    }
}

fn read(arguments: &MySqlArguments) -> Option<BoundValues> {
    let (mut emptied, buffer) = (arguments.clone(), Cell::default());
    Arguments::add(&mut emptied, BufferTaker(&buffer)).ok()?;
    let buffer = buffer.take();
    let shown = format!("{emptied:?}");
    let (types, nulls) = shown.split_once("null_bitmap")?;
    let nulls = nulls.split(['[', ']']).nth(1)?.split(", ").map(|byte| byte.parse().ok());
    let nulls: Vec<u8> = nulls.collect::<Option<_>>()?;

    let mut bytes = Bytes(&buffer);
    let mut bound = BoundValues::default();
    for (place, shown) in types.split("type: ").skip(1).take(arguments.len()).enumerate() {
        let name = shown.split(|c: char| !c.is_alphanumeric()).next()?;
        let is_unsigned = shown.contains("UNSIGNED");
        bound.types.extend([" ", if is_unsigned { "U" } else { "" }, name]);
        bound.values.push(match has_bit(&nulls, place) {
            true => Value::Null,
            false => read_value(&mut bytes, name, is_unsigned)?,
        });
    }
    (bytes.0.is_empty() && bound.values.len() == arguments.len()).then_some(bound)
}

fn read_value(bytes: &mut Bytes<'_>, type_name: &str, is_unsigned: bool) -> Option<Value> {
    let length = match type_name {
        "Tiny" => 1,
        "Short" | "Year" => 2,
        "Long" | "Int24" | "Float" => 4,
        "LongLong" | "Double" => 8,
        _ => bytes.packed_number()?,
    };
    let value = bytes.take(length)?;
    Some(match type_name {
        "Tiny" | "Short" | "Long" | "LongLong" if is_unsigned => {
            Value::Integer(unsigned(value).into())
        }
        "Tiny" | "Short" | "Long" | "LongLong" => {
            let unused_bits = 64 - 8 * length;
            Value::Integer(((unsigned(value) << unused_bits).cast_signed() >> unused_bits).into())
        }
        "VarString" | "VarChar" | "String" => Value::Text(value.to_vec()),
        "Blob" => Value::Bytes(value.to_vec()),
        _ => Value::Other,
    })
}

fn reads_known_values() -> Option<bool> {
    let mut arguments = MySqlArguments::default();
    Arguments::add(&mut arguments, -2_i16).ok()?;
    Arguments::add(&mut arguments, None::<i32>).ok()?;
    Arguments::add(&mut arguments, "type: é").ok()?;
    Arguments::add(&mut arguments, 1.5).ok()?;
    Arguments::add(&mut arguments, u64::MAX).ok()?;
    Arguments::add(&mut arguments, vec![7_u8; 300]).ok()?;
    let known = [
        Value::Integer(-2),
        Value::Null,
        Value::Text("type: é".into()),
        Value::Other,
        Value::Integer(u64::MAX.into()),
        Value::Bytes(vec![7; 300]),
    ];
    Some(read(&arguments)?.values == known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_version_of_sqlx_shows_values_and_their_types() {
        let mut arguments = MySqlArguments::default();
        for number in 0..20 {
            Arguments::add(&mut arguments, (number % 3 == 0).then_some(-number)).unwrap();
        }
        Arguments::add(&mut arguments, true).unwrap();
        let BoundValues { values, types } = BoundValues::of(&arguments).unwrap();
        assert_eq!(
            values[17..],
            [Value::Null, Value::Integer(-18), Value::Null, Value::Integer(1)]
        );
        assert_eq!(types, " Long".repeat(20) + " UTiny");
    }
}
