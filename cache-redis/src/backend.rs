//! The `Backend` trait, in terms of `lua/cell.lua`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cache_core::backend::{
    Backend, BackendError, Change, Claim, ClaimMode, Claimed, Event, Fence, FilterStore, Found,
    Lease, Notice, Prefix, Record, Result, TagState, Token, async_trait,
};
use futures_util::future::{join, try_join_all};
use redis::{Cmd, cmd};

use crate::address::{Address, UrlError};
use crate::clear::Clears;
use crate::dial::{Options, SetupError};
use crate::error::{Fault, retrying, unexpected};
use crate::filters::Filters;
use crate::header::{self, Millis, millis, parse_token, token_text};
use crate::permissions::verify_server;
use crate::reply::Reply;
use crate::router::Router;
use crate::scripts::{CELL, REMOVE, RENEW, Step};
use crate::server::Via;
use crate::subscriber::subscribe;
use crate::tokens::Tokens;
use crate::traffic::Access;
use crate::{invalidation, tags, thread};

/// The reply of `lua/renew.lua` when it can't decide, and `lua/cell.lua` has to.
const UNDECIDED: u8 = 2;

/// Seawall's [`Backend`] on Redis 6.2 or later, or Valkey. It connects at first use.
pub struct RedisBackend {
    router: Arc<Router>,
    tokens: Tokens,
    filters: Filters,
    clears: Arc<Clears>,
    namespace: String,
    channel: String,
    verified: AtomicBool,
}

impl RedisBackend {
    /// `timeout` is how long a server may be silent before its callers give up.
    pub fn new(
        url: &str,
        namespace: &str,
        timeout: Duration,
    ) -> std::result::Result<Self, UrlError> {
        Self::with_options(url, namespace, timeout, &Options::default()).map_err(
            |error| match error {
                SetupError::Url(error) => error,
                // Without options, nothing else can be wrong.
                SetupError::Setting { .. } => UrlError::NoTrustedRoots,
            },
        )
    }

    /// As [`new`](Self::new), with what a URL can't say.
    pub fn with_options(
        url: &str,
        namespace: &str,
        timeout: Duration,
        options: &Options,
    ) -> std::result::Result<Self, SetupError> {
        let address = Address::parse(url)?;
        // Channels are not confined to a database, as keys are.
        let channel = format!("{namespace}:#notices:{}", address.login.database);
        let router = Router::new(address, options, namespace, timeout)?;
        Ok(Self {
            tokens: Tokens::new(),
            filters: Filters::new(Arc::clone(&router)),
            clears: Clears::new(Arc::clone(&router)),
            router,
            namespace: namespace.to_owned(),
            channel,
            verified: AtomicBool::new(false),
        })
    }

    /// The two arguments with which a script publishes `notice`.
    fn publish_args(&self, notice: &Notice) -> (&str, String) {
        (&self.channel, notice.to_string())
    }

    async fn check_server(&self) -> Result<()> {
        if !self.verified.load(Relaxed) {
            verify_server(&self.router, &self.tokens, &self.namespace, &self.channel).await?;
            self.verified.store(true, Relaxed);
            for master in self.router.layout().await?.masters() {
                master.open_first_spare();
            }
        }
        // On a Cluster, a new hash tag leads to a master at random.
        let hash_tag = format!("{:x}", self.tokens.next().0);
        let key = format!("{}:#probe:{{{hash_tag}}}", self.namespace);
        let server = self.router.master_of(&key).await?;
        let read = Step::plain(&key, Cmd::get(&key));
        let (read, written) = join(self.router.send(Via::Common(Access::Read), &read), async {
            Ok(self.router.refresh_on_error(server.probe(&hash_tag).await)?)
        })
        .await;
        read?.into_value().and(written)
    }

    /// Each attempt takes a new token. An attempt that got no reply may have been granted, and no
    /// two grants may have the same token.
    async fn send_claim(&self, key: &str, claim: &Claim) -> std::result::Result<Reply, Fault> {
        let (mode, notice) = match &claim.mode {
            ClaimMode::Exclusive => ("exclusive", None),
            ClaimMode::Adopt => ("adopt", None),
            ClaimMode::Seize(notice) => ("seize", Some(self.publish_args(notice))),
        };
        let token = self.tokens.next();
        let lease = millis(claim.lease);
        let reject = claim.reject.map(token_text).unwrap_or_default();
        let arguments =
            ("claim", token_text(token), lease, mode, claim.accept_stale, reject, notice);
        let step = CELL.on(key, &[], arguments);
        let class = self.router.classes.of(key);
        let reply = self.router.send_once(Via::ByClass(class, Access::Write), &step).await;
        reply.inspect_err(|_| self.release_unanswered(key, token, claim.lease))
    }

    /// Releases a claim that got no reply. A frozen server runs it when it resumes, and nobody else
    /// would end that lease.
    fn release_unanswered(&self, key: &str, token: Token, lease: Duration) {
        let router = Arc::downgrade(&self.router);
        let key = key.to_owned();
        let command = self.release_step(&key, token, true).command;
        let lapses_at = Instant::now() + lease;
        thread::spawn(async move {
            let step = Step { key: &key, command, script: Some(&CELL) };
            while let Some(router) = router.upgrade()
                && router.write(&step).await.is_err()
                && Instant::now() < lapses_at
            {
                thread::sleep(lease / 6).await;
            }
        });
    }

    fn release_step<'a>(&self, key: &'a str, token: Token, keep_record: bool) -> Step<'a> {
        let settled = self.publish_args(&Notice::settled(key));
        CELL.on(key, &[], ("release", token_text(token), keep_record, settled))
    }
}

#[async_trait]
impl Backend for RedisBackend {
    fn times_itself(&self) -> bool {
        true
    }

    async fn check(&self) -> Result<()> {
        let outcome = self.check_server().await;
        // After either outcome the engine starts to send requests.
        if let Ok(()) | Err(BackendError::Refused(_)) = outcome {
            for seed in &self.router.seeds {
                seed.config.dialer.start();
            }
            self.router.pool.config.dialer.start();
        }
        outcome
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        let reply = self.router.get(key).await?;
        let now = reply.now;
        Ok(reply.into_text()?.and_then(|text| header::parse(text, now)))
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        let (outcome, token, now, text, foreign): (String, String, Millis, Vec<u8>, bool) =
            retrying(|| self.send_claim(key, claim)).await?.parse()?;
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

    /// Renewals take the common connection, so that they don't wait behind their own cache's large
    /// stores. The engine limits their rate.
    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        let arguments = (token_text(token), millis(lease));
        let via = Via::Common(Access::Write);
        match self.router.send(via, &RENEW.on(key, &[], &arguments)).await?.parse()? {
            UNDECIDED => self.router.write(&CELL.on(key, &[], ("renew", arguments))).await?.parse(),
            renewed => Ok(renewed == 1),
        }
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        self.router.write(&self.release_step(key, token, keep_record)).await?.parse()
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let lifetime = (millis(record.fresh_for), millis(record.keep_for));
        let content = (format!("{:x}", record.stamp), &record.payload[..]);
        let settled = self.publish_args(&Notice::settled(key));
        let arguments =
            ("store", token_text(token), header::describe(record), lifetime, content, settled);
        self.router.classes.of(key).note_value(record.payload.len().max(1));
        self.router.write(&CELL.on(key, &[], arguments)).await?.hiding(&record.payload).parse()
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        let key = &notice.key;
        let publish_args = self.publish_args(notice);
        let step = match notice.change {
            Change::Expired => {
                CELL.on(key, &[], ("expire", token_text(self.tokens.next()), publish_args))
            }
            _ => REMOVE.on(key, &[], publish_args),
        };
        // The engine calls this for tags. They get a traffic class of their own, so that a burst of
        // them doesn't hold up the loads that read other tags.
        let via = Via::ByClass(self.router.classes.named("#untag"), Access::Write);
        self.router.send(via, &step).await?.parse()
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        self.clears.remove_all(prefix).await?;
        let publish = cmd("PUBLISH").arg(self.publish_args(notice)).take();
        self.router.write(&Step::plain(prefix.as_str(), publish)).await?.parse()
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        let get = |key| tags::get_or_create(&self.router, &self.tokens, key, life);
        try_join_all(keys.iter().map(|key| get(key)).collect::<Vec<_>>()).await
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        tags::read(&self.router, keys).await
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        invalidation::invalidate_all(&self.router, &self.tokens, &self.channel, notice, fences)
            .await
    }

    async fn lease_left(&self, key: &str) -> Result<Duration> {
        let left: Millis = self.router.write(&CELL.on(key, &[], "lease_left")).await?.parse()?;
        Ok(Duration::from_millis(left))
    }

    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        let Err(error) = subscribe(&self.router, &self.channel, report).await;
        error
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        Some(&self.filters)
    }
}

impl fmt::Debug for RedisBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("RedisBackend");
        fields.field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
