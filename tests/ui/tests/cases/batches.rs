#![allow(unused_variables)]
use std::collections::HashMap;

use seawall::{cached, cached_batch, invalidates};

struct Pool;

#[cached(ttl = "20s", handle = required, name = "count")]
async fn count(id: u64) -> u8 {
    0
}

#[cached(ttl = "20s", handle = optional, name = "find")]
async fn find(id: u64) -> Option<u8> {
    None
}

#[cached_batch(required, keys = ids)]
async fn no_option(ids: &[u64]) -> HashMap<u64, u8> {
    HashMap::new()
}

#[cached_batch(keys = ids, optional)]
async fn handle_last(ids: &[u64]) -> HashMap<u64, u8> {
    HashMap::new()
}

#[cached_batch(find, keys = ids)]
async fn function_for_its_handle(ids: &[u64]) -> HashMap<u64, u8> {
    HashMap::new()
}

#[cached_batch(optional, keys = ids)]
async fn no_map(ids: &[u64]) -> Result<Vec<u8>, ()> {
    Ok(Vec::new())
}

#[cached_batch(optional, keys = ids, skip(pool), soft_timeout = "1s")]
async fn not_copyable(pool: &Pool, ids: &[u64]) -> HashMap<u64, u8> {
    HashMap::new()
}

#[invalidates(find, key = id)]
async fn function_in_a_write(id: u64) {}

#[invalidates(key = id, Self::optional)]
async fn handle_last_in_a_write(id: u64) {}

fn main() {}
