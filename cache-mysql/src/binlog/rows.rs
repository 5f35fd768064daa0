//! Finds the values in events that hold rows.
//!
//! It steps over each value by its length. The driver's own decoder would copy and parse every one,
//! can't read MariaDB's compressed events, and trusts a column's description enough to panic on it.

use std::borrow::Cow;

use mysql_async::binlog::events::TableMapEvent;
use mysql_async::consts::ColumnType::{self, *};

use crate::bytes::{Bytes, has_bit, unsigned};
use crate::keys::Class;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Insert,
    Update,
    Delete,
}

#[derive(Clone, Copy)]
enum Width {
    Fixed(usize),
    /// Each value begins with its length, in this many bytes.
    Prefixed(usize),
}

/// How one table's rows are laid out.
pub(crate) struct Layout(Vec<(ColumnType, Width)>);

/// A row before or after a write. Each column is absent, NULL or its bytes.
pub(crate) type Image<'a> = [Option<Option<&'a [u8]>>];

pub(crate) struct RowsEvent<'a> {
    pub table: u64,
    pub verb: Verb,
    format: Format,
    /// All that follows the table's number.
    rest: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Plain {
        has_extra: bool,
    },
    Compressed {
        has_extra: bool,
    },
    /// It has changes to JSON values in place of the values.
    Partial,
}

impl Layout {
    /// `None` if a column has a type whose length is not known.
    pub fn of(map: &TableMapEvent<'_>) -> Option<Self> {
        let column = |place| {
            let kind = map.get_column_type(place).ok()??;
            Some((kind, width_of(kind, map.get_column_metadata(place)?)?))
        };
        (0..usize::try_from(map.columns_count()).ok()?).map(column).collect::<Option<_>>().map(Self)
    }

    /// Whether there is a column at `position`, and it could have this class.
    pub fn has(&self, position: usize, class: Option<Class>) -> bool {
        self.0.get(position).is_some_and(|(kind, _)| match (class, kind) {
            (None, _)
            | (Some(Class::Integer(1)), MYSQL_TYPE_TINY)
            | (Some(Class::Integer(2)), MYSQL_TYPE_SHORT)
            | (Some(Class::Integer(3)), MYSQL_TYPE_INT24)
            | (Some(Class::Integer(4)), MYSQL_TYPE_LONG)
            | (Some(Class::Integer(8)), MYSQL_TYPE_LONGLONG) => true,
            (Some(Class::Integer(_)), _) => false,
            (Some(_), kind) => matches!(kind, MYSQL_TYPE_VARCHAR | MYSQL_TYPE_STRING),
        })
    }

    /// `present` has a bit for each column that the image has.
    fn read<'a>(&self, bytes: &mut Bytes<'a>, present: &[u8], image: &mut Image<'a>) -> Option<()> {
        let places = || (0..self.0.len()).filter(|place| has_bit(present, *place));
        let nulls = bytes.take(places().count().div_ceil(8)).filter(|it| !it.is_empty())?;
        for (number, place) in places().enumerate() {
            let length = match self.0[place].1 {
                _ if has_bit(nulls, number) => {
                    image[place] = Some(None);
                    continue;
                }
                Width::Fixed(length) => length,
                Width::Prefixed(width) => bytes.number(width)?,
            };
            image[place] = Some(Some(bytes.take(length)?));
        }
        Some(())
    }
}

fn width_of(kind: ColumnType, metadata: &[u8]) -> Option<Width> {
    let byte = |place: usize| metadata.get(place).copied().map(usize::from);
    let text = |longest: usize| Width::Prefixed(if longest < 256 { 1 } else { 2 });
    // Nine decimal digits take four bytes, and fewer take half a byte each.
    let digits = |count: usize| count / 9 * 4 + (count % 9).div_ceil(2);
    Some(match kind {
        MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => Width::Fixed(1),
        MYSQL_TYPE_SHORT => Width::Fixed(2),
        MYSQL_TYPE_INT24 | MYSQL_TYPE_NEWDATE => Width::Fixed(3),
        MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT => Width::Fixed(4),
        MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE => Width::Fixed(8),
        MYSQL_TYPE_TIME2 => Width::Fixed(3 + byte(0)?.div_ceil(2)),
        MYSQL_TYPE_TIMESTAMP2 => Width::Fixed(4 + byte(0)?.div_ceil(2)),
        MYSQL_TYPE_DATETIME2 => Width::Fixed(5 + byte(0)?.div_ceil(2)),
        MYSQL_TYPE_BIT => Width::Fixed(byte(1)? + byte(0)?.div_ceil(8)),
        MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => Width::Fixed(byte(1)?),
        MYSQL_TYPE_NEWDECIMAL => {
            Width::Fixed(digits(byte(0)?.checked_sub(byte(1)?)?) + digits(byte(1)?))
        }
        MYSQL_TYPE_VARCHAR => text(byte(0)? | byte(1)? << 8),
        // Two bits of its first byte hold the length's high bits, inverted.
        MYSQL_TYPE_STRING => text((!byte(0)? & 0x30) << 4 | byte(1)?),
        MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_JSON | MYSQL_TYPE_VECTOR => {
            Width::Prefixed(byte(0).filter(|width| *width <= 4)?)
        }
        _ => return None,
    })
}

impl<'a> RowsEvent<'a> {
    /// `None` if this type of event holds no rows.
    pub fn of(event_type: u8, data: &'a [u8]) -> Option<Self> {
        // Each format has three numbers in a row. Those from 166 are MariaDB's.
        let (first, format) = match event_type {
            23..=25 => (23, Format::Plain { has_extra: false }),
            30..=32 => (30, Format::Plain { has_extra: true }),
            39 => (38, Format::Partial),
            166..=168 => (166, Format::Compressed { has_extra: false }),
            169..=171 => (169, Format::Compressed { has_extra: true }),
            _ => return None,
        };
        let verb = [Verb::Insert, Verb::Update, Verb::Delete][usize::from(event_type - first)];
        let (table, rest) = data.split_at_checked(6)?;
        Some(Self { table: unsigned(table), verb, format, rest })
    }

    /// Shows `visit` each row: its one image, or both of an update. `None` if it can't be read to its
    /// end, or `visit` gives that.
    pub fn for_each_row(
        &self,
        layout: &Layout,
        mut visit: impl FnMut(&Image<'_>, Option<&Image<'_>>) -> Option<()>,
    ) -> Option<()> {
        let (Format::Plain { has_extra } | Format::Compressed { has_extra }) = self.format else {
            return None;
        };
        let mut bytes = Bytes(self.rest);
        let _flags = bytes.take(2)?;
        if has_extra {
            let length = bytes.number(2)?.checked_sub(2)?;
            bytes.take(length)?;
        }
        let columns = bytes.packed_number().filter(|count| *count == layout.0.len())?;
        let in_first = bytes.take(columns.div_ceil(8))?;
        let is_update = self.verb == Verb::Update;
        let in_second = if is_update { Some(bytes.take(columns.div_ceil(8))?) } else { None };
        let rows = match self.format {
            Format::Compressed { .. } => Cow::Owned(bytes.unpack()?),
            _ => Cow::Borrowed(bytes.0),
        };
        let mut bytes = Bytes(&rows);
        let (mut first, mut second) = (vec![None; columns], vec![None; columns]);
        loop {
            layout.read(&mut bytes, in_first, &mut first)?;
            if let Some(in_second) = in_second {
                layout.read(&mut bytes, in_second, &mut second)?;
            }
            visit(&first, is_update.then_some(&second))?;
            if bytes.0.is_empty() {
                return Some(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_are_read_or_refused() {
        let layout = Layout(vec![
            (MYSQL_TYPE_TINY, Width::Fixed(1)),
            (MYSQL_TYPE_VARCHAR, Width::Prefixed(1)),
        ]);
        let mut random = fastrand::Rng::with_seed(1);
        let mut read = 0;
        for _ in 0..50_000 {
            let mut data = vec![0, 0, 0, 0, 0, 0, 0, 0, 2];
            data.extend((0..random.usize(..8)).map(|_| random.u8(..4)));
            let event_type = random.choice([23, 24, 25, 31, 39, 166]).unwrap();
            let event = RowsEvent::of(event_type, &data).unwrap();
            read += u32::from(event.for_each_row(&layout, |_, _| Some(())).is_some());
        }
        assert!((100..25_000).contains(&read), "{read}");
    }
}
