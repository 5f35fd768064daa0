//! What is known of a cache's keys, for a caller that names one without its types.
//!
//! Text that reads as a number is quoted in a key that holds an enum, and only there. Such a caller
//! can't know which it is, so each spelling is invalidated.

use std::any::type_name;
use std::sync::OnceLock;

use super::encode::reads_as_scalar;
use super::encoded::{Key, KeyRef};

/// Each word that may be quoted doubles the spellings.
const MOST_UNSURE_WORDS: usize = 8;

const INTEGERS: [&str; 11] =
    ["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128"];
const COLLECTIONS: [&str; 4] = ["Vec", "VecDeque", "BTreeSet", "BTreeMap"];

pub(crate) struct KeyShape {
    /// The key's type as the source has it, which is known before the first call.
    written: &'static str,
    /// The first call's key, and its type with aliases resolved.
    sample: OnceLock<(Key, &'static str)>,
}

/// What a part's type says about its text.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Integer,
    /// A string, a `char` or a `bool`.
    Word,
    /// A list, a map or a tuple.
    Compound,
    Unknown,
}

impl KeyShape {
    pub fn new(written: &'static str) -> Self {
        Self { written, sample: OnceLock::new() }
    }

    #[inline]
    pub fn learn<Q: ?Sized>(&self, key: &Key) {
        self.sample.get_or_init(|| (key.clone(), type_name::<Q>()));
    }

    /// The keys that `given` may stand for, and why it may stand for none.
    pub fn spellings(&self, given: &Key, lacks_types: bool) -> (Vec<Key>, Option<String>) {
        let sample = self.sample.get().map(|(key, _)| key.as_ref().to_string());
        let kinds = kinds_of(self.sample.get().map_or(self.written, |(_, resolved)| resolved));
        let given = given.as_ref().to_string();
        let mut parts = parts_of(&given);
        // One value of an unknown type may be a tuple, and so several parts.
        let count = match kinds[..] {
            [Kind::Unknown] => sample.as_deref().map(|sample| parts_of(sample).len()),
            _ => Some(kinds.len()),
        };
        let mut problem = count.filter(|count| *count != parts.len()).map(|count| {
            let plural = if count == 1 { "" } else { "s" };
            format!(
                "its keys have {count} part{plural}, not {}; give each argument as one",
                parts.len()
            )
        });
        if problem.is_none() {
            let samples = sample.as_deref().map(parts_of).unwrap_or_default();
            for (place, part) in parts.iter_mut().enumerate() {
                let kind = kinds.get(place).copied().unwrap_or(Kind::Unknown);
                let wrong = check_part(part, kind, samples.get(place)).err();
                problem =
                    problem.or(wrong.map(|what| format!("part {} must be {what}", place + 1)));
            }
        }
        let text = if parts.is_empty() { given } else { parts.join(":") };
        let may_hold_enum = kinds.iter().any(|kind| matches!(kind, Kind::Compound | Kind::Unknown));
        let texts = respell(&text, may_hold_enum);
        // A key that was given with its own types is spelt as they have it.
        if texts.is_none() && lacks_types && kinds.contains(&Kind::Unknown) {
            problem = Some(
                "it has too many numbers to be spelt without its types; use the handle".into(),
            );
        }
        let texts = texts.unwrap_or_else(|| vec![text]);
        (texts.iter().map(|text| KeyRef::from_encoded(text.as_bytes()).to_key()).collect(), problem)
    }
}

/// A colon anywhere else is escaped.
fn parts_of(key: &str) -> Vec<String> {
    if key == "()" { Vec::new() } else { key.split(':').map(str::to_owned).collect() }
}

/// Rewrites an integer as a key has it. The error tells what the part should be.
fn check_part(part: &mut String, kind: Kind, sample: Option<&String>) -> Result<(), &'static str> {
    let is_compound = |part: &str| part.starts_with(['(', '[', '#']);
    if kind == Kind::Integer {
        // The spaces and line ends around it are escaped by now.
        let text = ["%20", "%09", "%0D", "%0A"]
            .iter()
            .fold(part.clone(), |it, space| it.replace(space, " "));
        let digits = text.trim().trim_matches('"');
        let number = digits.parse::<i128>().map(|it| it.to_string());
        *part = number
            .or_else(|_| digits.parse::<u128>().map(|it| it.to_string()))
            .or(Err("an integer"))?;
    } else if (kind == Kind::Compound || sample.is_some_and(|it| is_compound(it)))
        && !is_compound(part)
        && part != "~"
    {
        return Err("a list, a tuple or a struct, so give `invalidate` a value of that shape");
    }
    Ok(())
}

/// The key with its numbers bare, and if it may hold an enum quoted too. `None` if that is too many.
fn respell(key: &str, may_hold_enum: bool) -> Option<Vec<String>> {
    let is_punctuation = |c: char| ":,=()[]~".contains(c);
    let (mut texts, mut unsure) = (vec![String::new()], 0);
    for piece in key.split_inclusive(is_punctuation) {
        let word = piece.trim_end_matches(is_punctuation);
        let (bare, end) = (word.trim_matches('"'), &piece[word.len()..]);
        let mut forms = vec![piece.to_owned()];
        if reads_as_scalar(bare) {
            unsure += usize::from(may_hold_enum);
            forms = vec![format!("{bare}{end}")];
            forms.extend(may_hold_enum.then(|| format!("\"{bare}\"{end}")));
        }
        if unsure > MOST_UNSURE_WORDS {
            return None;
        }
        texts = texts
            .iter()
            .flat_map(|text| forms.iter().map(move |it| format!("{text}{it}")))
            .collect();
    }
    Some(texts)
}

/// The kind of each part of a key of this type.
fn kinds_of(key_type: &str) -> Vec<Kind> {
    let key_type = without_references(key_type);
    let Some(inside) = key_type.strip_prefix('(').and_then(|it| it.strip_suffix(')')) else {
        return vec![kind_of(key_type)];
    };
    let mut depth = 0;
    let parts = inside.split(|c| {
        depth += i32::from("(<[".contains(c)) - i32::from(")>]".contains(c));
        c == ',' && depth == 0
    });
    match parts.filter(|it| !it.trim().is_empty()).map(kind_of).collect::<Vec<_>>() {
        one if one.len() == 1 => vec![Kind::Compound],
        kinds => kinds,
    }
}

fn kind_of(part_type: &str) -> Kind {
    let part_type = without_references(part_type);
    let path = part_type.split('<').next().unwrap_or_default();
    match path.rsplit("::").next().unwrap_or_default().trim() {
        // An array is encoded as a tuple.
        _ if part_type.contains(';') => Kind::Unknown,
        _ if part_type.starts_with(['(', '[']) => Kind::Compound,
        name if INTEGERS.contains(&name) => Kind::Integer,
        name if COLLECTIONS.contains(&name) => Kind::Compound,
        "str" | "String" | "char" | "bool" => Kind::Word,
        _ => Kind::Unknown,
    }
}

fn without_references(mut text: &str) -> &str {
    loop {
        text = text.trim_matches(['&', ' ']);
        let Some(lifetime) = text.strip_prefix('\'') else { return text };
        text = lifetime.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    }
}
