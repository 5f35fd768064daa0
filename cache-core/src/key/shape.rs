//! What is known of a cache's keys, for a caller that names one without its types.
//!
//! Text that reads as a number is quoted only in a key that holds an enum. Such a caller can't know
//! whether the key holds one, so both spellings are invalidated.

use std::any::type_name;
use std::hash::Hash;
use std::sync::OnceLock;

use serde::Serialize;

use super::digest::is_standard;
use super::encode::{holds_enum, reads_as_scalar};
use super::encoded::{Key, KeyRef};
use super::format::KeyFormat;
use super::part::{Form, Kind, PartType, tidied};

/// The most words in a key that may or may not be quoted. Each doubles the number of spellings.
const MOST_UNSURE_WORDS: usize = 8;

pub(crate) struct KeyShape {
    /// The key's type as the source has it, which is known before the first call.
    written: &'static str,
    /// The first call's key, and its type with aliases resolved.
    sample: OnceLock<(Key, &'static str)>,
}

/// What the caller's key is made of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Given {
    StandardTypes,
    Json,
    OwnTypes,
    /// If it is untagged, its variants may have any form.
    OwnEnum,
}

impl Given {
    pub fn of<Q: Hash + ?Sized>(key: &Q) -> Self {
        match type_name::<Q>() {
            name if is_standard(name) => Self::StandardTypes,
            name if name.contains("serde_json::") => Self::Json,
            _ if holds_enum(key) => Self::OwnEnum,
            _ => Self::OwnTypes,
        }
    }
}

impl KeyShape {
    pub fn new(written: &'static str) -> Self {
        Self { written, sample: OnceLock::new() }
    }

    #[inline]
    pub fn learn<Q: Serialize + Hash + ?Sized>(&self, key: &Q, format: KeyFormat) {
        let sample = || (format.encode_unhashed(key).unwrap_or(Key::UNUSABLE), type_name::<Q>());
        self.sample.get_or_init(sample);
    }

    /// The keys that `key` may stand for, and a message if it doesn't fit this cache's keys.
    pub fn spellings(&self, key: &Key, given: Given) -> (Vec<Key>, Option<String>) {
        let types = self.part_types();
        let text = key.as_ref().to_string();
        let (mut texts, mut problem) = match self.readings(&text, &types, given) {
            Ok(texts) => (texts, None),
            Err(problem) => (vec![text], Some(problem)),
        };
        texts.dedup();
        let may_hold_enum = types.iter().any(|it| it.may_hold_enum());
        let respelt: Option<Vec<_>> = texts.iter().map(|it| respell(it, may_hold_enum)).collect();
        // A key that was given in its own types is already spelt correctly.
        let lacks_types = matches!(given, Given::StandardTypes | Given::Json);
        if respelt.is_none() && lacks_types && types.iter().any(|it| it.kind == Kind::Unknown) {
            problem = Some(
                "it has too many numbers to be spelt without its types; use the handle".into(),
            );
        }
        let texts = respelt.map_or(texts, |all| all.concat());
        (texts.iter().map(|text| KeyRef::from_encoded(text.as_bytes()).to_key()).collect(), problem)
    }

    fn part_types(&self) -> Vec<PartType> {
        let written = PartType::all_of(self.written);
        let Some((_, resolved)) = self.sample.get() else { return written };
        let mut types = PartType::all_of(resolved);
        // Only the type as it was written shows which strings stand for type parameters.
        for (resolved, written) in types.iter_mut().zip(written) {
            if written.kind == Kind::TypePath {
                *resolved = written;
            }
        }
        types
    }

    /// Two readings of the key: with each part normalised for its type, and also with the parts of
    /// unknown types tidied. It fails if a part doesn't fit its type.
    fn readings(&self, key: &str, types: &[PartType], given: Given) -> Result<Vec<String>, String> {
        let sample = self.sample.get().map(|(key, _)| key.as_ref().to_string());
        let parts = parts_of(key);
        let samples = sample.as_deref().map(parts_of);
        // One value of an unknown type may be a tuple, and so several parts.
        let count = match types {
            [only] if only.kind == Kind::Unknown => samples.as_ref().map(Vec::len),
            _ => Some(types.len()),
        };
        if let Some(count) = count.filter(|count| *count != parts.len()) {
            let plural = if count == 1 { "" } else { "s" };
            let found = parts.len();
            return Err(format!(
                "its keys have {count} part{plural}, not {found}; give each argument as one"
            ));
        }
        if parts.is_empty() {
            return Ok(vec![key.to_owned()]);
        }
        let mut exact = Vec::new();
        let mut tidy = Vec::new();
        for (place, part) in parts.into_iter().enumerate() {
            let part_type = types.get(place).copied().unwrap_or(PartType::UNKNOWN);
            let seen = samples.as_ref().and_then(|samples| Form::of(samples.get(place)?));
            let is_unknown = part_type.kind == Kind::Unknown;
            let number = place + 1;
            let is_object = given == Given::Json && Form::of(part) == Some(Form::Map);
            if is_object && is_unknown && seen != Some(Form::Map) {
                return Err(format!(
                    "part {number} is a map, which no struct or variant is; deserialize it into the \
                     key's own type first"
                ));
            }
            let part = part_type
                .check(part, seen.filter(|_| given != Given::OwnEnum))
                .map_err(|wanted| format!("part {number} must be {wanted}"))?;
            tidy.push(if is_unknown { tidied(&part) } else { part.clone() });
            exact.push(part);
        }
        Ok(vec![exact.join(":"), tidy.join(":")])
    }
}

/// Splits at every colon, since a colon inside a part is escaped.
fn parts_of(key: &str) -> Vec<&str> {
    if key == "()" { Vec::new() } else { key.split(':').collect() }
}

/// Every spelling of the key: with its numbers unquoted, and also quoted if it may hold an enum.
/// `None` if there are too many.
fn respell(key: &str, may_hold_enum: bool) -> Option<Vec<String>> {
    let is_punctuation = |c: char| ":,=()[]~".contains(c);
    let mut texts = vec![String::new()];
    let mut unsure = 0;
    for piece in key.split_inclusive(is_punctuation) {
        let word = piece.trim_end_matches(is_punctuation);
        let bare = word.trim_matches('"');
        let end = &piece[word.len()..];
        let mut forms = vec![piece.to_owned()];
        if reads_as_scalar(bare) {
            unsure += usize::from(may_hold_enum);
            forms = vec![format!("{bare}{end}")];
            forms.extend(may_hold_enum.then(|| format!("\"{bare}\"{end}")));
        }
        if unsure > MOST_UNSURE_WORDS {
            return None;
        }
        match &forms[..] {
            // In place, or a long key would take quadratic time.
            [only] => texts.iter_mut().for_each(|text| text.push_str(only)),
            _ => {
                let branch = |text: String| forms.iter().map(move |it| format!("{text}{it}"));
                texts = texts.into_iter().flat_map(branch).collect();
            }
        }
    }
    Some(texts)
}
