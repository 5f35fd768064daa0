//! The lab's way to Redis: through a proxy, so that it can lose the server without harming it.

use test_servers::{Proxy, redis};
use url::Url;

use crate::error::Fatal;

pub struct Redis {
    pub proxy: Proxy,
    /// The URL that leads through the proxy.
    pub url: String,
}

impl Redis {
    pub fn from_env() -> Result<Self, Fatal> {
        let connect = || {
            let mut url =
                Url::parse(std::env::var("REDIS_URL").ok()?.trim_matches(['"', '\''])).ok()?;
            let host = url.host_str().filter(|_| url.scheme() == "redis")?;
            let host = host.trim_matches(['[', ']']).to_owned();
            let proxy = Proxy::to_host(host, url.port().unwrap_or(6379));
            url.set_host(Some("127.0.0.1")).ok()?;
            url.set_port(Some(proxy.port)).ok()?;
            let redis = Self { proxy, url: url.into() };
            redis.length_of("").map(|_| redis)
        };
        connect().ok_or(Fatal::LabUrl)
    }

    pub fn length_of(&self, key: &str) -> Option<u64> {
        self.run("STRLEN", key)
    }

    pub fn delete(&self, key: &str) -> Option<u64> {
        self.run("DEL", key)
    }

    fn run(&self, command: &str, key: &str) -> Option<u64> {
        let mut connection = redis::Client::open(&*self.url).ok()?.get_connection().ok()?;
        redis::cmd(command).arg(key).query(&mut connection).ok()
    }
}
