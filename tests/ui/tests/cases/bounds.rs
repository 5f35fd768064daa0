#![allow(unused_variables)]
use std::collections::HashSet;

use seawall::{cached, invalidates};

struct Pool;

#[derive(Clone, PartialEq)]
struct Shop;

#[cached(ttl = "20s")]
async fn unstable_key(id: u64, labels: HashSet<String>) {}

#[cached(ttl = "20s", strategy = "logical_expire", skip(pool))]
async fn not_copyable(pool: &Pool, id: u64) {}

#[cached(ttl = "20s", handle = shops, name = "no_serde")]
async fn no_serde(id: u64) -> Result<Option<Shop>, ()> {
    Ok(None)
}

#[cached(ttl = "20s", null_ttl = "2m")]
async fn never_absent(id: u64) -> u8 {
    0
}

#[cached(ttl = "20s", valid_if = id > 0)]
async fn no_none_to_answer(id: u64) -> u8 {
    0
}

#[invalidates(shops, key = name)]
async fn wrong_key(name: &str) {}

impl Pool {
    #[cached(ttl = "20s")]
    async fn self_in_key(&self, id: u64) {}
}

fn main() {}
