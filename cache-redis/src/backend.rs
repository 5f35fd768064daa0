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
use crate::server::Lane;
use crate::share::Kind;
use crate::subscriber::subscribe;
use crate::tokens::Tokens;
use crate::{fences, tags, thread};

/// What `lua/renew.lua` replies where `lua/cell.lua` has to decide.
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
        let router = Router::new(address, options, (namespace, timeout))?;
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
    fn publishing(&self, notice: &Notice) -> (&str, String) {
        (&self.channel, notice.to_string())
    }

    async fn check_server(&self) -> Result<()> {
        if !self.verified.load(Relaxed) {
            verify_server((&self.router, &self.tokens), &self.namespace, &self.channel).await?;
            self.verified.store(true, Relaxed);
            self.router.layout().await?.masters().iter().for_each(|master| master.prepare());
        }
        // On a Cluster, a new hash tag leads to a master at random.
        let hash_tag = format!("{:x}", self.tokens.next().0);
        let key = format!("{}:#probe:{{{hash_tag}}}", self.namespace);
        let (server, read) =
            (self.router.master_of(&key).await?, Step::plain(&key, Cmd::get(&key)));
        let (read, written) = join(self.router.send(Lane::Common(Kind::Read), &read), async {
            Ok(self.router.watch(server.probe(&hash_tag).await)?)
        })
        .await;
        read?.into_value().and(written)
    }

    /// Each attempt has a token of its own, since one that got no reply may have been granted.
    async fn send_claim(&self, key: &str, claim: &Claim) -> std::result::Result<Reply, Fault> {
        let (mode, notice) = match &claim.mode {
            ClaimMode::Exclusive => ("exclusive", None),
            ClaimMode::Adopt => ("adopt", None),
            ClaimMode::Seize(notice) => ("seize", Some(self.publishing(notice))),
        };
        let (token, lease) = (self.tokens.next(), millis(claim.lease));
        let reject = claim.reject.map(token_text).unwrap_or_default();
        let arguments =
            ("claim", token_text(token), lease, mode, claim.accept_stale, reject, notice);
        let (step, share) = (CELL.on(key, &[], arguments), self.router.shares.of(key));
        let reply = self.router.send_once(Lane::Of(share, Kind::Write), &step).await;
        reply.inspect_err(|_| self.release_unanswered(key, token, claim.lease))
    }

    /// A server that was frozen runs the claim when it thaws, and nobody would end that lease.
    fn release_unanswered(&self, key: &str, token: Token, lease: Duration) {
        let (router, key) = (Arc::downgrade(&self.router), key.to_owned());
        let (command, lapses_at) =
            (self.releasing(&key, token, true).command, Instant::now() + lease);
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

    fn releasing<'a>(&self, key: &'a str, token: Token, keep_record: bool) -> Step<'a> {
        let settled = self.publishing(&Notice::settled(key));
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
        // After these the engine lets callers through.
        if let Ok(()) | Err(BackendError::Refused(_)) = outcome {
            let terms = self.router.seeds.iter().map(|seed| &seed.terms);
            terms.chain([&self.router.pool.terms]).for_each(|terms| terms.dialer.start());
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

    /// The engine paces renewals, and they must not wait behind their own cache's stores.
    async fn renew(&self, key: &str, token: Token, lease: Duration) -> Result<bool> {
        let (arguments, lane) = ((token_text(token), millis(lease)), Lane::Common(Kind::Write));
        match self.router.send(lane, &RENEW.on(key, &[], &arguments)).await?.parse()? {
            UNDECIDED => self.router.write(&CELL.on(key, &[], ("renew", arguments))).await?.parse(),
            renewed => Ok(renewed == 1),
        }
    }

    async fn release(&self, key: &str, token: Token, keep_record: bool) -> Result<()> {
        self.router.write(&self.releasing(key, token, keep_record)).await?.parse()
    }

    async fn store(&self, key: &str, token: Token, record: &Record) -> Result<bool> {
        let lifetime = (millis(record.fresh_for), millis(record.keep_for));
        let content = (format!("{:x}", record.stamp), &record.payload[..]);
        let settled = self.publishing(&Notice::settled(key));
        let arguments =
            ("store", token_text(token), header::describe(record), lifetime, content, settled);
        self.router.shares.of(key).note_value(record.payload.len().max(1));
        self.router.write(&CELL.on(key, &[], arguments)).await?.hiding(&record.payload).parse()
    }

    async fn invalidate(&self, notice: &Notice) -> Result<()> {
        let (key, publishing) = (&notice.key, self.publishing(notice));
        let step = match notice.change {
            Change::Expired => {
                CELL.on(key, &[], ("expire", token_text(self.tokens.next()), publishing))
            }
            _ => REMOVE.on(key, &[], publishing),
        };
        // These are tags. Many of them must not hold up the loads that take other tags.
        let lane = Lane::Of(self.router.shares.named("#untag"), Kind::Write);
        self.router.send(lane, &step).await?.parse()
    }

    async fn clear(&self, prefix: &Prefix, notice: &Notice) -> Result<()> {
        self.clears.remove_all(prefix).await?;
        let publish = cmd("PUBLISH").arg(self.publishing(notice)).take();
        self.router.write(&Step::plain(prefix.as_str(), publish)).await?.parse()
    }

    async fn tags(&self, keys: &[String], life: Duration) -> Result<Vec<TagState>> {
        let take = |key| tags::take((&self.router, &self.tokens), key, life);
        try_join_all(keys.iter().map(|key| take(key)).collect::<Vec<_>>()).await
    }

    async fn read_tags(&self, keys: &[String]) -> Result<Vec<Option<TagState>>> {
        tags::read(&self.router, keys).await
    }

    async fn invalidate_all(&self, notice: &Notice, fences: &[Fence]) -> Result<()> {
        fences::invalidate_all((&self.router, &self.tokens), &self.channel, notice, fences).await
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
