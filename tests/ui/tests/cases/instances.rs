#![allow(unused_variables)]
use std::time::Duration;

use seawall::{Cache, cached, invalidates};

struct Users {
    ttl: Duration,
    names: Cache<u64, String>,
}

impl Users {
    #[cached(ttl = self.ttl, skip(self))]
    async fn policy_from_self(&self) {}

    #[cached(ttl = "20s", cache_if = |name| name.len() < limit)]
    async fn hook_over_an_argument(limit: usize) -> String {
        String::new()
    }

    #[cached(cache = self.names, ttl = "20s")]
    async fn policy_beside_a_cache(&self, id: u64) {}

    #[cached(cache = self.names, tags = [id])]
    async fn tags_beside_a_cache(&self, id: u64) {}

    #[cached(cache = self.names)]
    async fn wrong_value(&self, id: u64) -> Option<String> {
        None
    }

    #[cached(cache = self.names)]
    async fn wrong_key(&self, name: &str) -> String {
        String::new()
    }

    #[cached(cache = self.names)]
    async fn generic<T>(&self, id: u64) -> String {
        String::new()
    }

    #[invalidates(self.names, key = id)]
    async fn value_for_a_handle(&self, id: u64) {}
}

trait Repository {
    async fn get(&self, id: u64);
}

impl Repository for Users {
    /// Documented.
    #[cached(ttl = "20s", skip(self), handle = cache, name = "get")]
    async fn get(&self, id: u64) {}
}

impl Repository for u8 { #[cached(ttl = "20s", handle = cache, name = "get2")] async fn get(&self, id: u64) {} }

#[cached(state.names)]
async fn value_without_its_option() {}

fn main() {}
