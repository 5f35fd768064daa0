//! Checks each part of a key that was given without its types against the type that it should have.

const INTEGERS: [&str; 11] =
    ["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128"];

/// What a part's type says about its text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Integer,
    Boolean,
    /// The path that stands for a type parameter.
    TypePath,
    Of(Form),
    Unknown,
}

/// The kind of value that a part is, judging by its punctuation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Word,
    Bytes,
    List,
    Map,
    Tuple,
    Struct,
    /// A variant that has fields.
    Variant,
}

#[derive(Clone, Copy)]
pub(super) struct PartType {
    pub kind: Kind,
    pub is_optional: bool,
}

impl Form {
    /// `None` for the text of a `None`.
    pub fn of(part: &str) -> Option<Self> {
        Some(match part.as_bytes() {
            [b'~', ..] => return None,
            [b'#', b'[', ..] => Self::Map,
            [b'#', ..] => Self::Bytes,
            [b'[', ..] => Self::List,
            [b'(', rest @ ..] => match rest.iter().find(|byte| b"=,([".contains(byte)) {
                Some(b'=') => Self::Struct,
                _ => Self::Tuple,
            },
            other if other.contains(&b'(') => Self::Variant,
            _ => Self::Word,
        })
    }

    fn description(self) -> &'static str {
        match self {
            Self::Word => "a text or a number",
            Self::Bytes => "bytes, so give `invalidate` a value of the key's own type",
            Self::List => "a list, so give `invalidate` a `Vec` or a slice",
            Self::Map => "a map, so give `invalidate` one",
            Self::Tuple => "a tuple or an array, so give `invalidate` one",
            Self::Struct => "a struct, so give `invalidate` a value of the key's own type",
            Self::Variant => "a variant, so give `invalidate` a value of the key's own type",
        }
    }

    /// Whether `part` can have the same type as a part of this form.
    fn admits(self, part: &str) -> bool {
        match (self, Self::of(part)) {
            (_, None) | (Self::Word, Some(Self::Variant)) => true,
            (Self::Variant, Some(Self::Word)) => {
                let name = tidied(part);
                name.starts_with(char::is_alphabetic) && !name.contains('%')
            }
            (_, Some(form)) => form == self,
        }
    }
}

impl PartType {
    pub const UNKNOWN: Self = Self { kind: Kind::Unknown, is_optional: false };

    /// The type of each part of a key of this type.
    pub fn all_of(key_type: &str) -> Vec<Self> {
        let key_type = without_references(key_type);
        let Some(inside) = key_type.strip_prefix('(').and_then(|it| it.strip_suffix(')')) else {
            return vec![Self::of(key_type)];
        };
        let mut depth = 0;
        let parts = inside.split(|c| {
            depth += i32::from("(<[".contains(c)) - i32::from(")>]".contains(c));
            c == ',' && depth == 0
        });
        match parts.filter(|it| !it.trim().is_empty()).map(Self::of).collect::<Vec<_>>() {
            one if one.len() == 1 => vec![Self::of(key_type)],
            types => types,
        }
    }

    fn of(part_type: &str) -> Self {
        let part_type = without_references(part_type);
        let (path, inner) = part_type.split_once('<').unwrap_or((part_type, ""));
        let kind = match path.rsplit("::").next().unwrap_or_default().trim() {
            // An array is encoded as a tuple.
            _ if part_type.contains(';') => Kind::Unknown,
            _ if part_type.starts_with('(') => Kind::Of(Form::Tuple),
            _ if part_type.starts_with('[') => Kind::Of(Form::List),
            "Option" => {
                let inner = Self::of(inner.strip_suffix('>').unwrap_or(inner));
                return Self { is_optional: true, ..inner };
            }
            name if INTEGERS.contains(&name) => Kind::Integer,
            "bool" => Kind::Boolean,
            "type" => Kind::TypePath,
            "str" | "String" | "char" => Kind::Of(Form::Word),
            "Vec" | "VecDeque" | "BTreeSet" => Kind::Of(Form::List),
            "BTreeMap" => Kind::Of(Form::Map),
            _ => Kind::Unknown,
        };
        Self { kind, is_optional: false }
    }

    pub fn may_hold_enum(self) -> bool {
        self.is_optional
            || matches!(self.kind, Kind::Unknown | Kind::Of(Form::List | Form::Map | Form::Tuple))
    }

    /// `part` in its normal spelling, or a description of what was expected. `seen` is the form
    /// that this part had in a real call.
    pub fn check(self, part: &str, seen: Option<Form>) -> Result<String, &'static str> {
        let (fits, wanted) = match (self.kind, seen) {
            _ if self.is_optional && Form::of(part).is_none() => (true, ""),
            (Kind::Integer, _) => return integer(part).ok_or("an integer"),
            (Kind::Boolean, _) => {
                let word = tidied(part).trim_matches('"').to_lowercase();
                return word.parse::<bool>().map(|_| word).or(Err("`true` or `false`"));
            }
            (Kind::TypePath, _) => (
                part.contains("%3A%3A") || !part.starts_with(char::is_uppercase),
                "a type's whole path, as `std::any::type_name` gives it",
            ),
            (Kind::Of(form), _) => (Form::of(part) == Some(form), form.description()),
            (Kind::Unknown, Some(form)) => (form.admits(part), form.description()),
            (Kind::Unknown, None) => (true, ""),
        };
        if fits { Ok(part.to_owned()) } else { Err(wanted) }
    }
}

/// The part without the white space around it, and as a plain integer if it is one. People type
/// these.
pub(super) fn tidied(part: &str) -> String {
    let name = Some(trimmed(part)).filter(|name| !name.is_empty());
    integer(part).unwrap_or_else(|| name.unwrap_or(part).to_owned())
}

fn integer(part: &str) -> Option<String> {
    let digits = trimmed(part).trim_matches('"');
    let signed = digits.parse::<i128>().map(|it| it.to_string());
    signed.or_else(|_| digits.parse::<u128>().map(|it| it.to_string())).ok()
}

/// Removes the white space around a part, which is already percent-encoded.
fn trimmed(mut part: &str) -> &str {
    while let Some(rest) = ["%20", "%09", "%0D", "%0A"]
        .iter()
        .find_map(|space| part.strip_prefix(space).or_else(|| part.strip_suffix(space)))
    {
        part = rest;
    }
    part
}

fn without_references(mut text: &str) -> &str {
    loop {
        text = text.trim_matches(['&', ' ']);
        let Some(lifetime) = text.strip_prefix('\'') else { return text };
        text = lifetime.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    }
}
