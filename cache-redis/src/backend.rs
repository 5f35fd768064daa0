//! The `Backend` trait, in terms of `lua/cell.lua`.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cache_core::backend::{
    Backend, BackendError, Change, Claim, ClaimMode, Claimed, Event, Fence, FilterStore, Found,
    Lease, Notice, Prefix, Record, Result, TagState, Token, async_trait,
};
use redis::{FromRedisValue, ToRedisArgs, Value, cmd};

use crate::address::{Address, UrlError};
use crate::clear::remove_all;
use crate::error::unexpected;
use crate::glance::glance;
use crate::group::Glance;
use crate::header::{self, Millis, millis, parse_token, token_text};
use crate::permissions::verify_server;
use crate::pool::within;
use crate::router::Router;
use crate::scripts::CELL;
use crate::subscriber::subscribe;
use crate::tags;
use crate::tokens::Tokens;

/// Seawall's [`Backend`] on Redis 7 or later, or Valkey. It connects at first use.
pub struct RedisBackend {
    pub(crate) router: Router,
    pub(crate) tokens: Tokens,
    namespace: String,
    channel: String,
    verified: AtomicBool,
}

impl RedisBackend {
    /// `timeout` is how long a server may be silent before its connection is replaced.
    pub fn new(
        url: &str,
        namespace: &str,
        timeout: Duration,
    ) -> std::result::Result<Self, UrlError> {
        let address = Address::parse(url)?;
        #[cfg(feature = "tls")]
        if address.login.tls {
            // It fails only if the program has chosen a provider of its own.
            #[allow(
                deprecated,
                reason = "ring builds without cmake; a program can install another"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        Ok(Self {
            // Channels are not confined to a database, as keys are.
            channel: format!("{namespace}:#notices:{}", address.login.database),
            router: Router::new(address, timeout),
            tokens: Tokens::new(),
            namespace: namespace.to_owned(),
            verified: AtomicBool::new(false),
        })
    }

    async fn on_cell<T: FromRedisValue>(
        &self,
        key: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T> {
        CELL.run(&self.router, &[key], arguments).await?.parse()
    }

    /// The two arguments with which a script publishes `notice`.
    fn publishing(&self, notice: &Notice) -> (&str, String) {
        (&self.channel, notice.to_string())
    }

    async fn claim_in_full(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        let (mode, notice) = match &claim.mode {
            ClaimMode::Exclusive => ("exclusive", None),
            ClaimMode::Adopt => ("adopt", None),
            ClaimMode::Seize(notice) => ("seize", Some(self.publishing(notice))),
        };
        let (token, lease) = (token_text(self.tokens.next()), millis(claim.lease));
        let reject = claim.reject.map(token_text).unwrap_or_default();
        let arguments = ("claim", token, lease, mode, claim.accept_stale, reject, notice);
        let (outcome, token, now, text, foreign): (String, String, Millis, Vec<u8>, bool) =
            self.on_cell(key, arguments).await?;
        let token = parse_token(token.as_bytes()).ok_or_else(unexpected)?;
        let lease = match outcome.as_str() {
            "answered" => Lease::NotNeeded,
            "granted" => Lease::Granted(token),
            "adopted" => Lease::Adopted(token),
            _ => Lease::Busy(token),
        };
        let mut claimed = Claimed::new(header::parse(text, now), lease);
        claimed.replaced_foreign = foreign;
        Ok(claimed)
    }
}

#[async_trait]
impl Backend for RedisBackend {
    async fn check(&self) -> Result<()> {
        if !self.verified.load(Relaxed) {
            verify_server(&self.router, &self.namespace, &self.channel).await?;
            self.verified.store(true, Relaxed);
        }
        // A write, which a replica refuses. `XX` on a key that never exists writes nothing.
        let key = format!("{}:#probe:{:x}", self.namespace, self.tokens.next().0);
        let mut probe = cmd("SET");
        probe.arg(&key).arg("").arg("XX");
        let reply = self.router.send(&key, probe).await?;
        // Out of memory, Redis still reads and invalidates.
        if reply.error_code() == Some("OOM") { Ok(()) } else { reply.into_value().map(drop) }
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        let reply = self.router.send(key, redis::Cmd::get(key)).await?;
        let now = reply.now;
        if reply.error_code() == Some("WRONGTYPE") {
            return Ok(None);
        }
        Ok(match reply.into_value()? {
            Value::BulkString(text) => header::parse(text, now),
            _ => None,
        })
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        if claim.reject.is_none() && !matches!(claim.mode, ClaimMode::Seize(_)) {
            match glance(&self.router, &self.tokens, key, claim.lease).await? {
                Glance::Granted(token) => return Ok(Claimed::new(None, Lease::Granted(token))),
                Glance::Text(text, now) => {
                    if let found @ Some(_) = header::parse(text, now).filter(|it| claim.accepts(it))
                    {
                        return Ok(Claimed::new(found, Lease::NotNeeded));
                    }
                }
                Glance::Unclear => {}
            }
        }
        Box::pin(self.claim_in_full(key, claim)).await
    }

    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        self.on_cell(key, ("renew", token_text(token), millis(lease))).await
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        let settled = self.publishing(&Notice::settled(key));
        self.on_cell(key, ("release", token_text(token), keep_record, settled)).await
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let lifetime = (millis(record.fresh_for), millis(record.keep_for));
        let content = (format!("{:x}", record.stamp), &record.payload[..]);
        let settled = self.publishing(&Notice::settled(key));
        let arguments =
            ("store", token_text(token), header::describe(record), lifetime, content, settled);
        self.on_cell(key, arguments).await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        let (key, publishing) = (&notice.key, self.publishing(notice));
        match notice.change {
            Change::Expired => {
                self.on_cell(key, ("expire", token_text(self.tokens.next()), publishing)).await
            }
            _ => self.on_cell(key, ("remove", publishing)).await,
        }
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        remove_all(&self.router, prefix).await?;
        let mut publish = cmd("PUBLISH");
        publish.arg(self.publishing(notice));
        let sent = self.router.send(prefix.as_str(), publish);
        within(self.router.pool.timeout, sent).await?.parse()
    }

    async fn tag(&self, key: &str, life: Duration) -> Result<Token> {
        let arguments = ("tag", token_text(self.tokens.next()), millis(life));
        let (text, _now): (String, u64) = self.on_cell(key, arguments).await?;
        text.get(..16).and_then(|token| parse_token(token.as_bytes())).ok_or_else(unexpected)
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        tags::take((&self.router, &self.tokens), keys, life).await
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        tags::read(&self.router, keys).await
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        tags::invalidate_all((&self.router, &self.tokens), &self.channel, notice, fences).await
    }

    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        let Err(error) = subscribe(&self.router, &self.channel, report).await;
        error
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        Some(self)
    }
}

impl fmt::Debug for RedisBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("RedisBackend");
        fields.field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
