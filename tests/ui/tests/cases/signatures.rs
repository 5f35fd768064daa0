#![allow(unused_variables)]
use seawall::{cached, cached_batch, invalidates};

#[cached(ttl = "20s")]
fn not_async() {}

#[cached(ttl = "20s", skip(bd))]
async fn no_such_argument(db: u8) {}

#[cached(ttl = "20s", strategy = "logical_expire", skip(log))]
async fn mutable(log: &mut String) {}

#[invalidates(cache)]
async fn nothing_to_invalidate() {}

#[invalidates(key = id)]
async fn no_handle(id: u8) {}

#[cached_batch(cache, keys = id)]
async fn no_such_keys(ids: &[u8]) {}

fn main() {}
