#![allow(unused_variables)]
use seawall::cached;

#[cached(ttl = "20s", keep_warm = "1m")]
async fn keep_warm_without_refresh() {}

#[cached(ttl = "20s", strategy = "logical_expire", max_stale = "0s")]
async fn never_stale() {}

#[cached(ttl = "20s", local_only, local_ttl = "1s")]
async fn local_only_with_redis() {}

#[cached(ttl = "20s", breaker)]
async fn no_fallback() {}

#[cached(ttl = "20s", codec = "bincode")]
async fn no_version() {}

#[cached(ttl = "20s", key = a, skip(b))]
async fn key_and_skip(a: u8, b: u8) {}

#[cached(ttl = "20s", key = a, handle = untyped, name = "key_without_type")]
async fn key_without_type(a: u8) {}

#[cached(ttl = "20s", skip(b), tags = [b], handle = tagged, name = "tag_outside_the_key")]
async fn tag_outside_the_key(a: u8, b: u8) {}

#[cached(ttl = "20s", handle = generic, name = "generic_handle")]
async fn generic_handle<T>() {}

#[cached(ttl = "20m", idle = "1h")]
async fn idle_past_ttl() {}

#[cached(ttl = "20s", soft_timeout = "1m")]
async fn soft_timeout_past_load_timeout() {}

#[cached(ttl = "forever", jitter = "1s")]
async fn jitter_without_an_end() {}

#[cached(ttl = "forever", strategy = "refresh_ahead")]
async fn nothing_to_refresh() {}

fn main() {}
