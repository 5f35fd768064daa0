//! The values in a statement: parameters, literals, and a few functions of those that keys often pass.

use std::fmt::{self, Display};

use sqlparser::ast::{
    self, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};

use crate::keys::Value;

#[derive(Clone)]
pub(super) enum Given {
    /// By its place among them, from 0.
    Parameter(usize, Option<Conversion>),
    Literal(Value),
}

#[derive(Clone, Copy)]
pub(super) enum Conversion {
    Lower,
    Unhex,
    UuidToBin { swaps_time: bool },
}

impl Conversion {
    /// `None` unless the server's result is certain.
    fn apply(self, value: &Value) -> Option<Value> {
        let text = match value {
            Value::Null => return Some(Value::Null),
            Value::Text(text) if text.is_ascii() => text,
            _ => return None,
        };
        Some(match self {
            // Turkish gives I a lower case that is not ASCII.
            Self::Lower if text.contains(&b'I') => return None,
            Self::Lower => Value::Text(text.to_ascii_lowercase()),
            Self::Unhex => Value::Bytes(unhex(text)?),
            Self::UuidToBin { swaps_time } => {
                let digits = Vec::from_iter(text.iter().copied().filter(|it| !b"{-}".contains(it)));
                let uuid = unhex(&digits).filter(|bytes| bytes.len() == 16)?;
                Value::Bytes(match swaps_time {
                    true => [&uuid[6..8], &uuid[4..6], &uuid[..4], &uuid[8..]].concat(),
                    false => uuid,
                })
            }
        })
    }
}

fn unhex(digits: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let (pairs, []) = digits.as_chunks() else { return None };
    pairs.iter().map(|[high, low]| Some(digit(*high)? << 4 | digit(*low)?)).collect()
}

impl Given {
    /// `trusts_strings` is whether a string in this text has the bytes that the parser says.
    pub fn of(expression: &Expr, trusts_strings: bool) -> Option<Self> {
        let literal = match expression {
            Expr::Nested(inner) => return Self::of(inner, trusts_strings),
            Expr::Function(function) => return Self::of_call(function, trusts_strings),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                match Self::of(expr, trusts_strings)? {
                    Self::Literal(Value::Integer(number)) => Value::Integer(number.checked_neg()?),
                    _ => return None,
                }
            }
            Expr::Value(value) => match &value.value {
                ast::Value::Placeholder(place) => {
                    return Some(Self::Parameter(place.parse().ok()?, None));
                }
                ast::Value::Null => Value::Null,
                ast::Value::Boolean(is_true) => Value::Integer((*is_true).into()),
                ast::Value::Number(digits, false) => {
                    Value::Integer(digits.parse::<u64>().ok()?.into())
                }
                // The catalog shows a view's emoji as question marks.
                ast::Value::SingleQuotedString(text)
                    if trusts_strings && text.is_ascii() && !text.contains('?') =>
                {
                    Value::Text(text.clone().into())
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(Self::Literal(literal))
    }

    fn of_call(function: &Function, trusts_strings: bool) -> Option<Self> {
        let FunctionArguments::List(list) = &function.args else { return None };
        let argument = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Self::of(value, trusts_strings),
            _ => None,
        };
        let arguments: Vec<_> = list.args.iter().map(argument).collect::<Option<_>>()?;
        let conversion =
            match (function.name.to_string().to_lowercase().as_str(), arguments.get(1..)?) {
                ("lower", []) => Conversion::Lower,
                ("unhex", []) => Conversion::Unhex,
                ("uuid_to_bin", []) => Conversion::UuidToBin { swaps_time: false },
                ("uuid_to_bin", [Self::Literal(Value::Integer(flag @ 0..=1))]) => {
                    Conversion::UuidToBin { swaps_time: *flag == 1 }
                }
                _ => return None,
            };
        match arguments.first()? {
            Self::Parameter(place, None) => Some(Self::Parameter(*place, Some(conversion))),
            Self::Parameter(_, Some(_)) => None,
            Self::Literal(value) => conversion.apply(value).map(Self::Literal),
        }
    }

    /// In a call with these parameters.
    pub fn value(&self, parameters: &[Value]) -> Option<Value> {
        match self {
            Self::Parameter(place, None) => parameters.get(*place).cloned(),
            Self::Parameter(place, Some(conversion)) => conversion.apply(parameters.get(*place)?),
            Self::Literal(value) => Some(value.clone()),
        }
    }
}

impl Display for Given {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&match self {
            Self::Parameter(_, None) => "?".into(),
            Self::Parameter(_, Some(Conversion::Lower)) => "LOWER(?)".into(),
            Self::Parameter(_, Some(Conversion::Unhex)) => "UNHEX(?)".into(),
            Self::Parameter(_, Some(Conversion::UuidToBin { .. })) => "UUID_TO_BIN(?)".into(),
            Self::Literal(Value::Text(text)) => format!("'{}'", String::from_utf8_lossy(text)),
            Self::Literal(value) => value.to_sql(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The right values are MySQL 8.4's.
    #[test]
    fn conversions_give_what_the_server_does_or_nothing() {
        let convert = |conversion: Conversion, text: &str| {
            conversion.apply(&Value::Text(text.into())).map(|it| it.to_sql())
        };
        let uuid = "{6CCD780C-baba-1026-9564-5b8c656024db}";
        let plain = convert(Conversion::UuidToBin { swaps_time: false }, uuid);
        assert_eq!(plain.unwrap(), "X'6ccd780cbaba102695645b8c656024db'");
        let swapped = convert(Conversion::UuidToBin { swaps_time: true }, uuid);
        assert_eq!(swapped.unwrap(), "X'1026baba6ccd780c95645b8c656024db'");
        assert_eq!(convert(Conversion::Unhex, "0aFf").unwrap(), "X'0aff'");
        for text in ["abc", "+1", "zz"] {
            assert_eq!(convert(Conversion::Unhex, text), None);
        }
    }
}
