use seawall::cached;

#[cached(ttl = "20s", ttl_from = |_| Default::default(), max_stale = "1m")]
async fn stale_with_its_own_ttl() {}

#[cached(ttl = "20s", strategy = "refresh_ahead", keep_warm = "0s")]
async fn never_warm() {}

#[cached(ttl = "20s", breaker(min_calls = 0), fallback = |_| ())]
async fn breaker_without_calls() {}

#[cached(ttl = "20s", bloom(capacity = 10_000_000_000))]
async fn huge_filter() {}

#[cached(ttl = "20s", max_bytes = "64")]
async fn size_without_unit() {}

#[cached(ttl = "20s", max_bytes = "lots")]
async fn no_size() {}

#[cached(ttl = "20s", max_bytes = 64)]
async fn too_few_bytes() {}

#[cached(ttl = "20s", max_bytes = "64MiB", capacity = 100)]
async fn two_bounds() {}

#[derive(Clone)]
struct Opaque;

#[cached(ttl = "20s", max_bytes = "64MiB", local_only)]
async fn cannot_be_sized() -> Opaque {
    Opaque
}

fn main() {}
