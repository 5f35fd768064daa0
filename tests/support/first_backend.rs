//! A backend as it could be written for the first release, with none of the later methods.

use std::time::Duration;

use seawall::backend::{
    Backend, BackendError, Claim, Claimed, Event, FilterStore, Found, Notice, Prefix, Record,
    Result, Token, async_trait,
};

pub struct FirstBackend<B>(pub B);

#[async_trait]
impl<B: Backend> Backend for FirstBackend<B> {
    async fn check(&self) -> Result<()> {
        self.0.check().await
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        self.0.read(key).await
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        self.0.claim(key, claim).await
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        self.0.renew(key, token, lease).await
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        self.0.release(key, token, keep_record).await
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        self.0.store(key, token, record).await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        self.0.invalidate(notice).await
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        self.0.clear(prefix, notice).await
    }

    async fn tag(&self, key: &str, life: Duration) -> Result<Token> {
        self.0.tag(key, life).await
    }

    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        self.0.listen(report).await
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        self.0.filters()
    }
}
