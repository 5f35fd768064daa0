//! Bloom filters, in terms of `lua/filter.lua`. A filter's key has a hash tag, so that its
//! companions share its Cluster slot.

use std::time::Duration;

use cache_core::backend::{
    Filter, FilterHash, FilterShape, FilterStore, Result, Token, async_trait,
};
use redis::cmd;

use crate::backend::RedisBackend;
use crate::error::unexpected;
use crate::header::{millis, parse_token, token_text};
use crate::scripts::FILTER;

const HEADER_BYTES: usize = 64;
/// When the next filter of an abandoned rebuild is freed, and so the longest that one may take.
const REBUILD_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

fn next_of(key: &str) -> String {
    format!("{key}:next")
}

#[async_trait]
impl FilterStore for RedisBackend {
    async fn may_contain(&self, key: &str, hash: FilterHash) -> Result<bool> {
        FILTER.run(&self.router, &[key], ("check", hash.start, hash.step)).await?.parse()
    }

    async fn add(&self, key: &str, hash: FilterHash) -> Result<()> {
        let arguments = ("add", hash.start, hash.step);
        FILTER.run(&self.router, &[key, &next_of(key)], arguments).await?.parse()
    }

    async fn begin_rebuild(&self, key: &str, shape: FilterShape) -> Result<Token> {
        let token = token_text(self.tokens.next());
        let arguments = ("begin", shape.bits, shape.hashes, token, millis(REBUILD_LIFE));
        let token: String =
            FILTER.run(&self.router, &[key, &next_of(key)], arguments).await?.parse()?;
        parse_token(token.as_bytes()).ok_or_else(unexpected)
    }

    async fn finish_rebuild(&self, key: &str, token: Token, built: &Filter) -> Result<bool> {
        let keys = [key, &next_of(key), &format!("{key}:upload")];
        let upload = [&[0; HEADER_BYTES], built.as_bytes()].concat();
        let command = FILTER.in_full(&keys, &("finish", token_text(token), upload));
        // Megabytes on the shared connection would hold up the calls behind them.
        let connection = self.router.pool.open(&self.router.master_of(key).await?).await?;
        self.router.send_on(&connection, &command).await?.parse()
    }

    async fn remove(&self, key: &str) -> Result<()> {
        // One at a time, which works while their slot migrates. The next one first, or a rebuild
        // could finish in between.
        for key in [&next_of(key), key] {
            let mut remove = cmd("UNLINK");
            remove.arg(key);
            self.router.send(key, remove).await?.into_value()?;
        }
        Ok(())
    }
}
