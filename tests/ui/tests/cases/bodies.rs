use seawall::{cached, invalidates};

#[cached(ttl = "20s")]
async fn stray_semicolon(id: u64) -> u64 {
    let doubled = id * 2;
    doubled + 1;
}

#[cached(ttl = "20s", strategy = "logical_expire", handle = cache, name = "no_ok")]
async fn no_ok(id: u64) -> Result<(), String> {
    println!("{id}");
}

#[cached(cache = cache)]
async fn wrong_type(cache: &seawall::Cache<u64, u8>, id: u64) -> u8 {
    id
}

#[invalidates(cache, key = id)]
async fn no_ok_after_a_write(id: u64) -> Result<(), String> {
    println!("{id}");
}

fn main() {}
