//! The `Backend` trait, in terms of `lua/cell.lua`.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cache_core::backend::{
    Backend, BackendError, Change, Claim, ClaimMode, Claimed, Event, Fence, FilterStore, Found,
    Lease, Marked, Notice, Prefix, Record, Result, Servers, Shard, TagState, Token, async_trait,
};
use futures_util::future::{join, try_join_all};
use redis::Cmd;

use crate::address::{Address, UrlError};
use crate::clear::Clears;
use crate::cutoffs::VoidUntil;
use crate::dial::{Options, SetupError};
use crate::error::{Fault, first_success, retrying, unexpected};
use crate::filters::Filters;
use crate::header::{self, Millis, millis, parse_token, token_text};
use crate::permissions::verify_server;
use crate::publisher::Publisher;
use crate::reply::Reply;
use crate::router::Router;
use crate::scripts::{CELL, REMOVE, RENEW, Step};
use crate::server::Via;
use crate::slots::{hash_tag, slot_of};
use crate::subscriber::subscribe;
use crate::tokens::Tokens;
use crate::traffic::Access;
use crate::{invalidation, marks, tags, thread};

/// The reply of `lua/cell.lua` when it has ended a lease that another process waits for.
const AWAITED: u8 = 2;
/// The reply of `lua/renew.lua` when it can't decide, and `lua/cell.lua` has to.
const UNDECIDED: u8 = 2;

/// Seawall's [`Backend`] on Redis 6.2 or later, or Valkey. It connects at first use.
pub struct RedisBackend {
    router: Arc<Router>,
    tokens: Tokens,
    filters: Filters,
    clears: Clears,
    publisher: Arc<Publisher>,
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
        let publisher = Publisher::new(Arc::clone(&router), channel);
        Ok(Self {
            tokens: Tokens::new(),
            filters: Filters::new(Arc::clone(&router)),
            clears: Clears::new(Arc::clone(&router), Arc::clone(&publisher)),
            router,
            publisher,
            verified: AtomicBool::new(false),
        })
    }

    /// Succeeds if any master of these slots can be used.
    async fn check_within(&self, slots: &Shard) -> Result<()> {
        let outcome = async {
            self.verify().await?;
            let shards = self.router.layout().await?.shards();
            let shards = shards.iter().filter(|shard| shard.overlaps(slots));
            first_success(shards.map(|shard| self.probe(shard)).collect()).await
        };
        let outcome = outcome.await;
        // After either outcome the engine starts to send requests.
        if let Ok(()) | Err(BackendError::Refused(_)) = outcome {
            for seed in &self.router.seeds {
                seed.config.dialer.start();
            }
            self.router.pool.config.dialer.start();
        }
        outcome
    }

    /// Proves once that the server allows all that is needed.
    async fn verify(&self) -> Result<()> {
        if !self.verified.load(Relaxed) {
            let key = verify_server(&self.router, &self.publisher.channel).await?;
            self.publisher.find_way(&key).await?;
            self.verified.store(true, Relaxed);
            for master in self.router.layout().await?.masters() {
                master.open_first_spare();
            }
        }
        Ok(())
    }

    async fn probe(&self, shard: &Shard) -> Result<()> {
        let hash_tag = if shard.anchor().is_empty() { "0" } else { hash_tag(shard.anchor()) };
        let key = format!("{}:#probe:{{{hash_tag}}}", self.router.namespace);
        let server = self.router.master_of(&key).await?;
        let read = Step::plain(&key, Cmd::get(&key));
        let read = self.router.send(Via::Common(Access::Read), &read);
        let (read, written) = join(read, self.router.retrying(|| server.probe(hash_tag))).await;
        read?.into_value().and(written)
    }

    /// Each attempt takes a new token. An attempt that got no reply may have been granted, and no
    /// two grants may have the same token.
    async fn send_claim(
        &self,
        key: &str,
        claim: &Claim,
        cutoff: VoidUntil,
    ) -> std::result::Result<Reply, Fault> {
        let (mode, notice) = match &claim.mode {
            ClaimMode::Exclusive => ("exclusive", None),
            ClaimMode::Adopt => ("adopt", None),
            ClaimMode::Seize(notice) => ("seize", Some(self.publisher.for_script(notice))),
        };
        let (token, sent_at) = (self.tokens.next(), Instant::now());
        let reject = claim.reject.map(token_text).unwrap_or_default();
        let accepts = (claim.accept_stale, reject, millis(claim.fresh_beyond));
        let limits = (millis(claim.longest_lease), cutoff.0);
        let arguments =
            ("claim", token_text(token), millis(claim.lease), mode, accepts, limits, notice);
        let step = CELL.on(key, &[], arguments);
        let class = self.router.classes.of(key);
        let reply = self.router.send_once(Via::ByClass(class, Access::Write), &step).await;
        reply.inspect_err(|_| self.abandon(key, token, sent_at, claim.lease))
    }

    /// Releases a claim that got no reply. A frozen server runs it when it resumes, and nobody else
    /// would end that lease.
    fn abandon(&self, key: &str, token: Token, sent_at: Instant, lease: Duration) {
        let router = Arc::downgrade(&self.router);
        let key = key.to_owned();
        let (channel, settled) = self.publisher.for_script(&Notice::settled(&key));
        let settled = (channel.to_owned(), settled);
        let release = move |router: Arc<Router>, key: String| {
            let settled = settled.clone();
            async move {
                // The server's clock is known only to within a round trip.
                let since = sent_at.elapsed() + router.pool.config.timeout;
                let sent_at = router.master_of(&key).await?.now().saturating_sub(millis(since));
                router
                    .write(&CELL.on(&key, &[], ("abandon", token_text(token), sent_at, settled)))
                    .await
            }
        };
        let lapses_at = Instant::now() + lease;
        thread::spawn(async move {
            while let Some(router) = router.upgrade()
                && release(router, key.clone()).await.is_err()
                && Instant::now() < lapses_at
            {
                thread::sleep(lease / 6).await;
            }
        });
    }

    /// Reads the reply of a script that may have ended a lease. False if that was not held.
    async fn settle(&self, reply: Reply, settled: &Notice) -> Result<bool> {
        let outcome: u8 = reply.parse()?;
        if outcome == AWAITED {
            // Waiters also poll.
            let _ = self.publisher.after_script(settled).await;
        }
        Ok(outcome != 0)
    }
}

/// Also gives the cell's token.
fn read_claimed(reply: Reply) -> Result<(Claimed, Token)> {
    let (outcome, token, now, text, foreign): (String, String, Millis, Vec<u8>, bool) =
        reply.parse()?;
    let token = parse_token(token.as_bytes()).ok_or_else(unexpected)?;
    let lease = match outcome.as_str() {
        "answered" => Lease::NotNeeded,
        "granted" => Lease::Granted(token),
        "adopted" => Lease::Adopted(token),
        _ => Lease::Busy(token),
    };
    let mut claimed = Claimed::new(header::parse(text, now), lease);
    claimed.replaced_foreign = foreign;
    Ok((claimed, token))
}

#[async_trait]
impl Backend for RedisBackend {
    fn times_itself(&self) -> bool {
        true
    }

    async fn check(&self) -> Result<()> {
        self.check_within(&Shard::WHOLE).await
    }

    async fn read(&self, key: &str) -> Result<Option<Found>> {
        let reply = self.router.get(key).await?;
        let (now, cutoff) = (reply.now, self.router.void_until(&reply, key).await?);
        let found = reply.into_text()?.and_then(|text| header::parse(text, now));
        Ok(found.filter(|found| !cutoff.voids(found.token, now)))
    }

    async fn claim(&self, key: &str, claim: &Claim) -> Result<Claimed> {
        let run = |cutoff| retrying(move || self.send_claim(key, claim, cutoff));
        let claimed = self.router.past_cutoffs(key, run, read_claimed).await?;
        if let ClaimMode::Seize(notice) = &claim.mode {
            self.publisher.after_script(notice).await?;
        }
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
        let settled = Notice::settled(key);
        let arguments =
            ("release", token_text(token), keep_record, self.publisher.for_script(&settled));
        self.settle(self.router.write(&CELL.on(key, &[], arguments)).await?, &settled)
            .await
            .map(drop)
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let lifetime = (millis(record.fresh_for), millis(record.keep_for));
        let content = (format!("{:x}", record.stamp), &record.payload[..]);
        let settled = Notice::settled(key);
        let publish_args = self.publisher.for_script(&settled);
        let arguments =
            ("store", token_text(token), header::describe(record), lifetime, content, publish_args);
        self.router.classes.of(key).note_value(record.payload.len().max(1));
        let reply = self.router.write(&CELL.on(key, &[], arguments)).await?.hiding(&record.payload);
        let is_void = self.router.void_until(&reply, key).await?.voids(token, reply.now);
        Ok(self.settle(reply, &settled).await? && !is_void)
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        let key = &notice.key;
        let publish_args = self.publisher.for_script(notice);
        let step = match notice.change {
            Change::Expired => {
                CELL.on(key, &[], ("expire", token_text(self.tokens.next()), publish_args))
            }
            _ => REMOVE.on(key, &[], publish_args),
        };
        // The engine calls this for tags. They get a traffic class of their own, so that a burst of
        // them doesn't hold up the loads that read other tags.
        let via = Via::ByClass(self.router.classes.named("#untag"), Access::Write);
        self.router.send(via, &step).await?.into_value()?;
        self.publisher.after_script(notice).await
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        self.clears.clear(prefix, notice).await
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        let get = |key| tags::get_or_create(&self.router, &self.tokens, key, life);
        try_join_all(keys.iter().map(|key| get(key)).collect::<Vec<_>>()).await
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        tags::read(&self.router, keys).await
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        invalidation::invalidate_all(&self.router, &self.tokens, &self.publisher, notice, fences)
            .await
    }

    async fn lease_left(&self, key: &str) -> Result<Duration> {
        let left: Millis = self.router.write(&CELL.on(key, &[], "lease_left")).await?.parse()?;
        Ok(Duration::from_millis(left))
    }

    async fn listen(&self, report: &(dyn Fn(Event) + Send + Sync)) -> BackendError {
        let Err(error) = subscribe(&self.router, &self.publisher.channel, report).await;
        error
    }

    fn filters(&self) -> Option<&dyn FilterStore> {
        Some(&self.filters)
    }

    fn servers(&self) -> Option<&dyn Servers> {
        Some(self)
    }
}

#[async_trait]
impl Servers for RedisBackend {
    fn slot_of(&self, key: &str) -> u16 {
        if self.router.is_cluster() { slot_of(key) } else { 0 }
    }

    fn shards(&self) -> Arc<[Shard]> {
        self.router.known_shards()
    }

    fn anchors(&self) -> &[String] {
        self.router.anchors()
    }

    fn connection(&self, slot: u16) -> u64 {
        self.router.read_connection(slot)
    }

    async fn check_shard(&self, shard: &Shard) -> Result<()> {
        self.check_within(shard).await
    }

    async fn read_mark(&self, key: &str) -> Result<Marked> {
        marks::read(&self.router, key).await
    }

    async fn replace_mark(&self, key: &str, old: Option<u64>, new: u64) -> Result<Marked> {
        marks::replace(&self.router, key, old, new).await
    }

    async fn finish_clears(&self) {
        self.clears.finish().await;
    }
}

impl fmt::Debug for RedisBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("RedisBackend");
        fields.field("namespace", &self.router.namespace).finish_non_exhaustive()
    }
}
