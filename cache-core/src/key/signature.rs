//! What a cache's keys mean: the names and types of their parts. Two releases whose keys mean
//! different things must not read each other's entries.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use xxhash_rust::xxh64::xxh64;

use crate::rows::{is_dialect, paths_in};

/// Digests of a key's types and names. Every process must compute the same ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Signature {
    types: u32,
    /// 0 where they are unknown, as in a cache from the builder.
    names: u32,
}

/// Never 0.
fn digest<'a>(words: impl IntoIterator<Item = &'a str>) -> u32 {
    (words.into_iter().fold(0, |seed, word| xxh64(word.as_bytes(), seed)) as u32).max(1)
}

/// The words of a type, without what changes no key: paths, references, lifetimes and a `Db`'s dialect.
fn words_of(key_type: &str) -> Vec<String> {
    let dialects = paths_in(key_type).filter(|path| is_dialect(path));
    let key_type = dialects.fold(key_type.to_owned(), |text, path| text.replace(path, ""));
    let spaced = key_type.replace('[', " Vec ").replace("::", " :: ");
    let is_word = |c: char| c.is_alphanumeric() || "_':".contains(c);
    let mut words: Vec<String> = Vec::new();
    for word in spaced.split(|c| !is_word(c)).filter(|it| !it.is_empty() && !it.starts_with('\'')) {
        match word {
            "::" => drop(words.pop()),
            "str" => words.push("String".into()),
            "Path" => words.push("PathBuf".into()),
            _ => words.push(word.into()),
        }
    }
    words
}

impl Signature {
    /// Stands for several signatures that disagree. It agrees with none.
    pub const MIXED: Self = Self { types: 0, names: 0 };

    /// `encoding` names whatever else changes the text of the keys.
    pub fn new(key_type: &str, names: Option<&[&str]>, encoding: &[&str]) -> Self {
        let words = words_of(key_type);
        Self {
            types: digest(words.iter().map(String::as_str).chain(encoding.iter().copied())),
            names: names.map_or(0, |names| digest(names.iter().copied())),
        }
    }

    pub fn agrees_with(self, other: Self) -> bool {
        self.types == other.types
            && self != Self::MIXED
            && (self.names == other.names || self.names == 0 || other.names == 0)
    }

    /// The signature that stands for both, which is [`Self::MIXED`] if they disagree.
    pub fn joined_with(self, other: Self) -> Self {
        match self.agrees_with(other) {
            true => Self { names: self.names.max(other.names), ..self },
            false => Self::MIXED,
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (types, names) = text.split_once('-')?;
        let hex = |text| u32::from_str_radix(text, 16).ok();
        Some(Self { types: hex(types)?, names: hex(names)? })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:x}-{:x}", self.types, self.names)
    }
}

/// Tells apart the functions that could use the same cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(pub u64);

impl FunctionId {
    /// Stands for whichever function owns the cache. Loads through its handle and its batches use
    /// this id.
    pub const OWNER: Self = Self(0);
    /// The function whose attribute gives the cache its `name`. Nothing else can claim that.
    pub const NAMED: Self = Self(1);

    pub fn of<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self(words.into_iter().fold(0, |seed, word| xxh64(word.as_bytes(), seed)).max(2))
    }
}

/// A cache's signature and its owner. A cache from the builder learns its owner, and the names in its
/// keys, from the first function that uses it.
#[derive(Default)]
pub(crate) struct Signer {
    signature: Signature,
    learnt_names: OnceLock<(&'static [&'static str], u32)>,
    owner: AtomicU64,
}

impl Signer {
    pub fn new(signature: Signature, owner: FunctionId) -> Self {
        Self { signature, learnt_names: OnceLock::new(), owner: owner.0.into() }
    }

    pub fn signature(&self) -> Signature {
        let names = self.learnt_names.get().map_or(self.signature.names, |(_, digest)| *digest);
        Signature { names, ..self.signature }
    }

    /// [`FunctionId::OWNER`] while no function has used the cache.
    #[inline]
    pub fn owner(&self) -> FunctionId {
        FunctionId(self.owner.load(Acquire))
    }

    /// Whether `function` owns the cache. If the cache has no owner yet, `function` becomes it.
    #[inline]
    pub fn is_owned_by(&self, function: FunctionId) -> bool {
        function == FunctionId::OWNER || self.owner() == function || self.claim_for(function)
    }

    #[cold]
    fn claim_for(&self, function: FunctionId) -> bool {
        let claimed = self.owner.compare_exchange(0, function.0, AcqRel, Acquire);
        claimed.err().is_none_or(|owner| owner == function.0)
    }

    /// Records the names of the owner's key parts. A key of one part has no order to get wrong, so
    /// its name is ignored.
    pub fn learn_names(&self, names: &'static [&'static str]) {
        if names.len() > 1 && self.signature.names == 0 {
            self.learnt_names.get_or_init(|| (names, digest(names.iter().copied())));
        }
    }

    pub fn learnt_names(&self) -> Option<&'static [&'static str]> {
        self.learnt_names.get().map(|(names, _)| *names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(key_type: &str, names: &[&str]) -> Signature {
        Signature::new(key_type, Some(names), &[])
    }

    #[test]
    fn a_signature_is_pinned() {
        assert_eq!(signature("(u64, &str)", &["user", "file"]).to_string(), "cccec160-c0336011");
    }

    #[test]
    fn only_what_changes_the_meaning_of_a_key_changes_it() {
        let own = signature("(& 'a str, & [crate :: Id])", &["user", "files"]);
        let built = "(alloc::string::String, alloc::vec::Vec<app::Id>)";
        assert!(own.agrees_with(Signature::new(built, None, &[])));
        assert!(own.agrees_with(signature("(String,Vec<Id>)", &["user", "files"])));
        let db = "&cache_sql::db::Db<cache_mysql::dialect::MySql>";
        assert_eq!(signature(db, &["db"]), signature("& Db", &["db"]));
        for other in [
            signature("(String, Vec<Id>)", &["files", "user"]),
            signature("(u64, Vec<Id>)", &["user", "files"]),
            Signature::new(built, None, &["rustc 2.0"]),
            Signature::MIXED,
        ] {
            assert_eq!(own.joined_with(other), Signature::MIXED);
        }
    }
}
