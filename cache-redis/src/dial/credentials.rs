//! Logins that come from the program's own callback, and change while it runs.

use std::fmt::{self, Display};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cache_core::backend::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use redis::{Cmd, cmd};
use tokio::sync::watch;

use crate::address::Login;
use crate::error::unavailable;
use crate::reply::Reply;
use crate::thread;

const LONGEST_CALL: Duration = Duration::from_secs(10);
/// How often the callback is asked, if it doesn't say how long its answer lasts.
const RENEW_AFTER: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SOONEST_RENEWAL: Duration = Duration::from_millis(100);

/// A login to Redis. `Debug` doesn't show it.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Credentials {
    pub(super) user: Option<String>,
    pub(super) password: String,
    lifetime: Option<Duration>,
}

impl Credentials {
    /// A password or a token, for the URL's user or else the default one.
    pub fn password(password: impl Into<String>) -> Self {
        Self { user: None, password: password.into(), lifetime: None }
    }

    /// The user that it belongs to.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.user = Some(user.into()).filter(|user| !user.is_empty());
        self
    }

    /// How long it lasts from now. It is used for half of that, and then renewed.
    pub fn valid_for(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    pub(super) fn of_url(login: &Login) -> Option<Self> {
        Some(Self { user: login.user.clone(), ..Self::password(login.password.clone()?) })
    }

    pub(crate) fn command(&self) -> Cmd {
        let mut command = cmd("AUTH");
        command.arg(&self.user).arg(&self.password);
        command
    }

    /// Logs a warning if `reply` refuses these credentials on an open connection.
    pub(crate) fn report(&self, reply: Reply) {
        if let Err(error) = reply.hiding(self.password.as_bytes()).into_value() {
            tracing::warn!(%error, "Redis refused renewed credentials; the old login goes on");
        }
    }

    fn renew_after(&self) -> Duration {
        let day = Duration::from_secs(24 * 60 * 60);
        self.lifetime.map_or(RENEW_AFTER, |lifetime| (lifetime / 2).clamp(SOONEST_RENEWAL, day))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Credentials")
            .field("lifetime", &self.lifetime)
            .finish_non_exhaustive()
    }
}

type Callback =
    dyn Fn() -> BoxFuture<'static, std::result::Result<Credentials, String>> + Send + Sync;

/// An async callback that gives [`Credentials`].
#[derive(Clone)]
pub struct CredentialsSource(Arc<Callback>);

impl CredentialsSource {
    /// The text of its errors is logged.
    pub fn new<F, E>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = std::result::Result<Credentials, E>> + Send + 'static,
        E: Display,
    {
        Self(Arc::new(move || callback().map(|it| it.map_err(|error| error.to_string())).boxed()))
    }

    /// It runs on a thread of its own, so that one that blocks holds up no connection.
    async fn call(self) -> Result<Credentials> {
        let runtime = tokio::runtime::Handle::current();
        let called = tokio::task::spawn_blocking(move || {
            runtime.block_on(thread::within(LONGEST_CALL, async { self.0().await }))
        });
        let cause = match thread::within(LONGEST_CALL, called).await {
            Some(Ok(Some(Ok(credentials)))) => return Ok(credentials),
            Some(Ok(Some(Err(error)))) => error,
            Some(Err(_)) => "it panicked".into(),
            None | Some(Ok(None)) => format!("it took over {LONGEST_CALL:?}"),
        };
        Err(unavailable(format!("the credentials for Redis could not be had: {cause}")))
    }
}

type Call = Shared<BoxFuture<'static, Result<Credentials>>>;

/// Keeps the callback's latest answer. Its futures run on Seawall's own thread.
pub(super) struct Provider {
    source: CredentialsSource,
    /// The URL's user, for credentials that name none.
    user: Option<String>,
    state: Mutex<State>,
    renewed: watch::Sender<Option<Credentials>>,
}

#[derive(Default)]
struct State {
    /// With the time at which it was asked for.
    latest: Option<(Credentials, Instant)>,
    running: Option<Call>,
}

/// A stream of the new logins that open connections must change to.
pub(crate) struct RenewedLogins(watch::Receiver<Option<Credentials>>);

impl RenewedLogins {
    pub async fn next(&mut self) -> Credentials {
        while self.0.changed().await.is_ok() {
            if let Some(credentials) = self.0.borrow_and_update().clone() {
                return credentials;
            }
        }
        std::future::pending().await
    }
}

impl Provider {
    pub fn new(source: CredentialsSource, user: Option<String>) -> Arc<Self> {
        Arc::new(Self { source, user, state: Mutex::default(), renewed: watch::Sender::new(None) })
    }

    pub fn renewed_logins(&self) -> RenewedLogins {
        RenewedLogins(self.renewed.subscribe())
    }

    /// The login for a new connection. If the callback fails or takes longer than `limit`, its last
    /// answer is used.
    pub async fn current(self: &Arc<Self>, limit: Duration) -> Result<Credentials> {
        let Some((latest, asked_at)) = self.state.lock().latest.clone() else {
            return self.ask().await;
        };
        if latest.lifetime.is_some() && asked_at.elapsed() < latest.renew_after() {
            return Ok(latest);
        }
        Ok(thread::within(limit, self.ask()).await.and_then(Result::ok).unwrap_or(latest))
    }

    /// Calls the callback. Concurrent callers share one call, which goes on if they are cancelled.
    pub fn ask(self: &Arc<Self>) -> Call {
        let mut state = self.state.lock();
        if let Some(running) = &state.running {
            return running.clone();
        }
        let provider = Arc::clone(self);
        let call = state.running.insert(provider.call().boxed().shared()).clone();
        thread::spawn(call.clone().map(drop));
        call
    }

    async fn call(self: Arc<Self>) -> Result<Credentials> {
        let asked_at = Instant::now();
        let answer = self.source.clone().call().await;
        let mut state = self.state.lock();
        state.running = None;
        let mut credentials = answer?;
        credentials.user = credentials.user.or_else(|| self.user.clone());
        if state.latest.replace((credentials.clone(), asked_at)).is_none() {
            thread::spawn(keep_renewing(Arc::downgrade(&self), credentials.clone()));
        }
        Ok(credentials)
    }
}

/// Renews the login until the provider is dropped.
async fn keep_renewing(provider: Weak<Provider>, mut in_use: Credentials) {
    let mut pause = in_use.renew_after();
    let mut is_failing = false;
    loop {
        tokio::time::sleep(pause).await;
        let Some(provider) = provider.upgrade() else { return };
        match provider.ask().await {
            Ok(new) => {
                if (&new.user, &new.password) != (&in_use.user, &in_use.password) {
                    provider.renewed.send_replace(Some(new.clone()));
                }
                pause = new.renew_after();
                in_use = new;
                is_failing = false;
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%error, "open connections to Redis keep their old login for now");
                }
                pause = RETRY_AFTER.min(in_use.renew_after() / 2);
            }
        }
    }
}
