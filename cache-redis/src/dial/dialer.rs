//! The steps of opening a connection, in order.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cache_core::backend::{BackendError, Result};
use futures_util::future::{Either, select};
use parking_lot::Mutex;

use super::credentials::{Credentials, Provider, RenewedLogins};
use super::login::{Needs, Refusal, log_in};
use super::options::{Options, SetupError};
use super::scheme::wrong_scheme;
use super::socket::{Stream, connect};
use crate::address::{Endpoint, Login};
use crate::error::{misconfigured, unavailable};

/// How many timeouts the whole of it may take.
const TIMEOUTS: u32 = 8;
/// A handshake that takes longer than this may have met the wrong scheme.
const SUSPECT_AFTER: Duration = Duration::from_millis(500);

/// From when an opening connection counts as silent.
#[derive(Default)]
pub(crate) struct Steps(Mutex<Option<Instant>>);

impl Steps {
    pub fn last(&self) -> Option<Instant> {
        *self.0.lock()
    }
}

pub(crate) struct Dialer {
    login: Login,
    is_for_sentinels: bool,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
    provider: Option<Arc<Provider>>,
    timeout: Duration,
    has_started: AtomicBool,
    has_connected: AtomicBool,
}

impl Dialer {
    /// Sentinels have a login of their own, so the options' credentials are not for them.
    pub fn new(
        login: Login,
        is_for_sentinels: bool,
        options: &Options,
        timeout: Duration,
    ) -> std::result::Result<Arc<Self>, SetupError> {
        options.validate(login.tls)?;
        let source = options.credentials_source()?.filter(|_| !is_for_sentinels);
        Ok(Arc::new(Self {
            #[cfg(feature = "tls")]
            tls: login.tls.then(|| super::tls::Tls::new(options)).transpose()?,
            provider: source.map(|source| Provider::new(source, login.user.clone())),
            login,
            is_for_sentinels,
            timeout,
            has_started: AtomicBool::new(false),
            has_connected: AtomicBool::new(false),
        }))
    }

    /// Until this is called only checks wait for connections, and they wait for a slow one too.
    pub fn start(&self) {
        self.has_started.store(true, Relaxed);
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Relaxed)
    }

    pub fn renewed_logins(&self) -> Option<RenewedLogins> {
        self.provider.as_deref().map(Provider::renewed_logins)
    }

    /// It runs on Seawall's own thread, in a task that does nothing else.
    pub async fn open(
        &self,
        endpoint: &Endpoint,
        needs: Needs<'_>,
        steps: &Steps,
    ) -> Result<Stream> {
        self.allow_for_callback(steps);
        let credentials = match &self.provider {
            Some(provider) => Some(provider.current(self.timeout / 2).await?),
            None => Credentials::of_url(&self.login),
        };
        let mut opened = self.attempt(endpoint, credentials.as_ref(), needs, steps).await;
        if let (Err(Refusal::Login(_)), Some(provider)) = (&opened, &self.provider) {
            self.allow_for_callback(steps);
            let newer = Some(provider.ask().await?);
            opened = self.attempt(endpoint, newer.as_ref(), needs, steps).await;
        }
        self.has_connected.fetch_or(opened.is_ok(), Relaxed);
        opened.map_err(|refusal| self.explain(refusal))
    }

    /// The wait for credentials is not Redis's silence, so callers bear more of it.
    fn allow_for_callback(&self, steps: &Steps) {
        *steps.0.lock() = Some(Instant::now() + self.timeout * (TIMEOUTS - 1));
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        credentials: Option<&Credentials>,
        needs: Needs<'_>,
        steps: &Steps,
    ) -> std::result::Result<Stream, Refusal> {
        let attempt = async {
            let socket =
                connect(endpoint).await.map_err(|it| Refusal::Other(unreached(endpoint, &it)))?;
            self.watch_scheme(endpoint, async {
                let mut stream = self.secure(endpoint, socket).await.map_err(Refusal::Other)?;
                log_in(&mut stream, credentials, self.login.database, needs).await?;
                Ok(stream)
            })
            .await
        };
        let limit = self.timeout * TIMEOUTS;
        let mut attempt = pin!(tokio::time::timeout(limit, attempt));
        // The task is woken when the server has answered a step, so each poll counts as progress.
        let opened = poll_fn(|context| {
            *steps.0.lock() = Some(Instant::now());
            attempt.as_mut().poll(context)
        });
        let late = |_| Err(Refusal::Other(unavailable(format!("no answer within {limit:?}"))));
        opened.await.unwrap_or_else(late)
    }

    /// With the wrong scheme a server falls silent or hangs up, as one that is sick does. So until
    /// one has been reached, a second connection tells the two apart.
    async fn watch_scheme(
        &self,
        endpoint: &Endpoint,
        handshake: impl Future<Output = std::result::Result<Stream, Refusal>>,
    ) -> std::result::Result<Stream, Refusal> {
        if self.has_connected.load(Relaxed) {
            return handshake.await;
        }
        let patience = SUSPECT_AFTER.min(self.timeout * 2);
        let ask = || async {
            let asked = tokio::time::timeout(patience, wrong_scheme(endpoint, self.login.tls));
            asked.await.ok().flatten().map(Refusal::Other)
        };
        let suspicion = async {
            tokio::time::sleep(patience).await;
            ask().await
        };
        let outcome = match select(pin!(handshake), pin!(suspicion)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((Some(mistake), _)) => return Err(mistake),
            Either::Right((None, handshake)) => return handshake.await,
        };
        match outcome {
            Err(Refusal::Io(error)) => Err(ask().await.unwrap_or(Refusal::Io(error))),
            other => other,
        }
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    async fn secure(&self, endpoint: &Endpoint, socket: Stream) -> Result<Stream> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.secure(endpoint, socket).await;
        }
        Ok(socket)
    }

    fn explain(&self, refusal: Refusal) -> BackendError {
        let error = match refusal {
            Refusal::Other(error) => return error,
            Refusal::Io(error) => error,
            Refusal::Login(reply) if self.is_for_sentinels => {
                return reply.mistake(
                    "a sentinel refused its login; set `?sentinel_password=…` in the URL",
                );
            }
            Refusal::Login(reply) if reply.code() == "NOAUTH" => return reply.to_error(),
            Refusal::Login(reply) => {
                return reply.mistake(
                    "Redis refused the user name or the password; in a URL, `%` is written `%25`",
                );
            }
        };
        #[cfg(feature = "tls")]
        if let Some(mistake) = self.tls.as_ref().and_then(|tls| tls.mistake(&error)) {
            return mistake;
        }
        unavailable(error.to_string())
    }
}

fn unreached(endpoint: &Endpoint, error: &io::Error) -> BackendError {
    match (endpoint.port, error.kind()) {
        (None, io::ErrorKind::PermissionDenied) => {
            misconfigured("this user may not open Redis's socket; see Redis's `unixsocketperm`")
        }
        (None, io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            misconfigured(format!("the URL's path can't be that of a socket ({error})"))
        }
        (None, _) => unavailable(format!("Redis can't be reached at the URL's socket: {error}")),
        _ => unavailable(format!("Redis can't be reached: {error}")),
    }
}
