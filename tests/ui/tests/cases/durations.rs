use seawall::cached;

#[cached(ttl = "soon")]
async fn bad() {}

#[cached(ttl = "0s")]
async fn zero() {}

#[cached(ttl = "9999999999999999999999s")]
async fn overflowing() {}

#[cached(ttl = 20)]
async fn number() {}

#[cached(ttl = "20")]
async fn no_unit() {}

#[cached(ttl = "2M")]
async fn ambiguous() {}

fn main() {}
