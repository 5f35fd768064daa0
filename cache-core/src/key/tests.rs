use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::hash::Hash;

use proptest::collection::{btree_map, vec};
use proptest::option::of as optional;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde::Serialize;

use super::*;

fn key<Q: Serialize + Hash + ?Sized>(value: &Q) -> Key {
    encode(value, 1024).unwrap()
}

fn text<Q: Serialize + Hash + ?Sized>(value: &Q) -> String {
    key(value).as_ref().to_string()
}

#[derive(Clone, Debug, PartialEq, Serialize, Hash)]
enum Query {
    All,
    Named(String),
    Between(u8, u8),
    Near { city: Option<String>, km: u8 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Hash)]
#[serde(untagged)]
enum Loose {
    Number(u8),
    Flag(bool),
    Text(String),
    List(Vec<String>),
}

#[test]
fn the_key_format_is_pinned() {
    #[derive(Serialize, Hash)]
    struct Id(u32);

    let uuid = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    let near = Query::Near { city: None, km: 5 };
    let pinned = [
        (text(&1u64), "1"),
        (text(&-7i32), "-7"),
        (text(&Id(9)), "9"),
        (text(&u128::MAX), "340282366920938463463374607431768211455"),
        (text(&()), "()"),
        (text(&true), "true"),
        (text("tea"), "tea"),
        (text("007"), "007"),
        (text(uuid), uuid),
        (text("茶馆"), "茶馆"),
        (text(""), "\"\""),
        (text("a:b {c}*\n%"), "a%3Ab%20%7Bc%7D%2A%0A%25"),
        (text(&("eu", 7)), "eu:7"),
        (text(&(("a", 1), 2)), "(a,1):2"),
        (text("v2"), "%762"),
        (text(&("v10", 1)), "%7610:1"),
        (text(&("v2x", "v2")), "v2x:v2"),
        (text(&None::<u8>), "~"),
        (text(&Some(3)), "3"),
        (text(&Some(None::<u8>)), "~~"),
        (text(&vec![1, 2]), "[1,2]"),
        (text(&BTreeMap::from([("a", 1)])), "#[a=1]"),
        (text(&std::ffi::CString::from(c"hi")), "#6869"),
        (text(&Query::All), "All"),
        (text(&Query::Named("x".into())), "Named(x)"),
        (text(&Query::Between(1, 2)), "Between(1,2)"),
        (text(&near), "Near(city=~,km=5)"),
        (text(&Loose::Text("1".into())), "\"1\""),
    ];
    for (written, expected) in pinned {
        assert_eq!(written, expected);
    }
}

#[test]
fn a_number_and_its_text_are_one_key() {
    assert_eq!(key("18446744073709551615"), key(&u64::MAX));
    assert_eq!(key(&Some(0)), key(&0));
    assert_ne!(key("07"), key(&7));
    assert_eq!(text("18446744073709551616"), "18446744073709551616");
}

#[test]
fn a_key_past_the_limit_is_refused() {
    assert_eq!(with_key(&"x".repeat(1024), 1024, |_| ()), Ok(()));
    let too_long = Err(super::encode::EncodeError::TooLong);
    assert_eq!(with_key(&"x".repeat(1025), 1024, |_| ()), too_long);
    assert_eq!(with_key(&":".repeat(400), 1024, |_| ()), too_long);
    assert_eq!(with_key(&vec![1; 600], 1024, |_| ()), too_long);
}

/// Draws from a small alphabet of punctuation, so that near misses are common.
fn never_meet<T: Serialize + Hash + PartialEq + Debug>(values: impl Strategy<Value = T>) {
    let mut runner = TestRunner::deterministic();
    let mut seen = HashMap::new();
    for _ in 0..6_000 {
        let value = values.new_tree(&mut runner).unwrap().current();
        let written = text(&value);
        assert!(!starts_with_version(written.as_bytes()), "{written}");
        assert!(!written.contains(['{', '}', '*', ' ', '\n']), "{written}");
        assert_eq!(KeyRef::from_encoded(written.as_bytes()).to_key(), key(&value));
        if let Some(earlier) = seen.get(&written) {
            assert_eq!(earlier, &value, "both are {written}");
        }
        seen.insert(written, value);
    }
}

#[test]
fn different_arguments_never_share_a_key() {
    let pieces = [
        ":", ",", "%", "%3A", "~", "(", ")", "[", "]", "=", "\"", "v", "1", "true", "{", " ", "All",
    ];
    let word = || vec(proptest::sample::select(pieces.to_vec()), 0..3).prop_map(|p| p.concat());
    never_meet((word(), word()));
    never_meet(any::<String>());
    never_meet((optional(optional(word())), optional(0..2u8)));
    never_meet(vec(vec(word(), 0..2), 0..3));
    never_meet((vec(optional(word()), 0..3), word()));
    never_meet(btree_map(word(), word(), 0..3));
    never_meet(prop_oneof![
        Just(Query::All),
        word().prop_map(Query::Named),
        (0..12u8, 0..12u8).prop_map(|(low, high)| Query::Between(low, high)),
        (optional(word()), 0..2u8).prop_map(|(city, km)| Query::Near { city, km }),
    ]);
    never_meet(prop_oneof![
        (0..12u8).prop_map(Loose::Number),
        any::<bool>().prop_map(Loose::Flag),
        word().prop_map(Loose::Text),
        vec(word(), 0..3).prop_map(Loose::List),
    ]);
}
