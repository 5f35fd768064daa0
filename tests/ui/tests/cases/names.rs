use seawall::cached;

#[cached(ttl = "1m", handle = free)]
async fn name(id: u64) -> u64 {
    id
}

mod shops {
    pub struct Shops;

    impl Shops {
        #[seawall::cached(ttl = "1m", handle = cache)]
        async fn get(id: u64) -> u64 {
            id
        }
    }

    impl crate::Elsewhere {
        #[seawall::cached(ttl = "1m", handle = cache)]
        async fn get(id: u64) -> u64 {
            id
        }
    }
}

struct Elsewhere;

#[cached(ttl = "1m", local_only, handle = needs_none)]
async fn local(id: u64) -> u64 {
    id
}

fn main() {}
