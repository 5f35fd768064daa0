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

#[cached(ttl = "20s", tags = |user| [user.team])]
async fn tags_from_the_value(id: u8) {}

#[cached(ttl = "20s")]
async fn forecast(city: &str, lat: Option<f64>) {}

#[cached(ttl = "20s", skip(pool), handle = cache, name = "beside_other_options")]
async fn beside_other_options(pool: &u8, city: &str, lat: f64) {}

#[cached(ttl = "20s", key = (city, lat.to_bits()), key_type = (::std::string::String, u64), handle = mended, name = "as_the_hint_says")]
async fn as_the_hint_says(pool: &u8, city: &str, lat: f64) {}

#[cached(ttl = "20s")]
async fn same_name_in_a_key(lat: i32) {}

fn main() {}
