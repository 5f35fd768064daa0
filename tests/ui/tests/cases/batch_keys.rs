use std::collections::HashMap;

use seawall::{cached, cached_batch};

struct Pool;

#[cached(name = "title", ttl = "1m", skip(pool), handle = titles)]
async fn title(pool: &Pool, tenant: &str, id: u64) -> Option<u8> {
    let _ = (pool, tenant, id);
    None
}

#[cached_batch(titles, keys = ids)]
async fn no_place(pool: &Pool, tenant: &str, ids: &[u64]) -> HashMap<u64, u8> {
    let _ = (pool, tenant, ids);
    HashMap::new()
}

#[cached_batch(titles, keys = ids)]
async fn another_name(owner: &str, ids: &[u64]) -> HashMap<u64, u8> {
    let _ = (owner, ids);
    HashMap::new()
}

#[cached_batch(titles, keys = ids)]
async fn no_place_for_the_keys(tenant: &str, id: u64, ids: &[u64]) -> HashMap<u64, u8> {
    let _ = (tenant, id, ids);
    HashMap::new()
}

#[cached_batch(titles, keys = ids, skip(ids))]
async fn skips_its_keys(ids: &[(String, u64)]) -> HashMap<(String, u64), u8> {
    let _ = ids;
    HashMap::new()
}

mod elsewhere {
    use super::*;

    #[cached_batch(titles, keys = ids)]
    async fn too_many(region: u8, tenant: &str, ids: &[u64]) -> HashMap<u64, u8> {
        let _ = (region, tenant, ids);
        HashMap::new()
    }

    #[cached_batch(titles, keys = ids)]
    async fn no_key(pool: &Pool, ids: &[u64]) -> HashMap<u64, u8> {
        let _ = (pool, ids);
        HashMap::new()
    }
}

fn main() {}
