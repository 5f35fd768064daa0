use seawall::cached;

#[cached(ttl = "20s", nul_ttl = "2m", handle = cache, name = "misspelt")]
async fn misspelt() {}

#[cached(ttl = "20s", zzz)]
async fn unknown() {}

#[cached(ttl = "20s", ttl = "30s")]
async fn repeated() {}

#[cached]
async fn no_ttl() {}

#[cached(ttl = "20s", strategy = "logical-expiry")]
async fn unknown_strategy() {}

#[cached(ttl = "20s", strategy = mutex)]
async fn unquoted_strategy() {}

#[cached(ttl = "20s", skip = db)]
async fn wrong_form(db: u8) {
    let _ = db;
}

#[cached(ttl = "20s", name = "shop:name")]
async fn colon_in_name() {}

#[cached(ttl = "20s", capacity = 0)]
async fn no_capacity() {}

#[cached(ttl = "20s", bloom(capacity = 10, error_rate = 1))]
async fn percent_for_share() {}

#[cached(ttl = "20s", codec = "jsno")]
async fn unknown_codec() {}

#[cached("users")]
async fn name_alone() {}

#[cached(ttl = "20s", max_bytes = 64MB)]
async fn unquoted_size() {}

#[cached(ttl = "20s", max_wait = "1s", fallback = None)]
async fn value_for_a_fallback() -> Option<u8> {
    None
}

fn main() {
    let _ = cache().stats();
}
