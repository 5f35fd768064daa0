#![allow(unused_variables)]
use seawall::{cached, invalidates};

#[cached(ttl = "20s", max_size = 10)]
async fn another_librarys_name() {}

#[cached(ttl = "20s", key = "#id")]
async fn quoted_key(id: u8) {}

#[cached(ttl = "20s", key = "String")]
async fn constant_key(id: u8) {}

#[invalidates(tags = ["shop", "shop:{shop}"])]
async fn unformatted_tag(shop: u8) {}

#[cached(ttl = "20s", valid_if = |id| *id > 0)]
async fn closure_for_an_expression(id: u8) {}

fn main() {}
