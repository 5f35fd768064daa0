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
use super::login::{OpenError, Requirements, log_in};
use super::options::{Options, SetupError};
use super::scheme::wrong_scheme;
use super::socket::{Stream, connect};
use crate::address::{Endpoint, Login};
use crate::error::{misconfigured, unavailable};

/// How many timeouts one attempt to open a connection may take.
const TIMEOUTS: u32 = 8;
/// If a handshake takes longer than this, the URL may have the wrong scheme.
const CHECK_SCHEME_AFTER: Duration = Duration::from_millis(500);

/// When an opening connection last made progress. Its silence is counted from then.
#[derive(Default)]
pub(crate) struct Progress(Mutex<Option<Instant>>);

impl Progress {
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

    /// Ends start-up. Until then only `Backend::check` makes requests, and it waits out a slow
    /// handshake. From then on, waiting requests fail after one timeout of silence.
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
        requirements: Requirements<'_>,
        progress: &Progress,
    ) -> Result<Stream> {
        self.allow_for_callback(progress);
        let credentials = match &self.provider {
            Some(provider) => Some(provider.current(self.timeout / 2).await?),
            None => Credentials::of_url(&self.login),
        };
        let mut opened = self.attempt(endpoint, credentials.as_ref(), requirements, progress).await;
        if let (Err(OpenError::Login(_)), Some(provider)) = (&opened, &self.provider) {
            self.allow_for_callback(progress);
            let newer = Some(provider.ask().await?);
            opened = self.attempt(endpoint, newer.as_ref(), requirements, progress).await;
        }
        self.has_connected.fetch_or(opened.is_ok(), Relaxed);
        opened.map_err(|error| self.explain(error))
    }

    /// Gives callers a longer timeout while the callback runs, since that wait is not Redis's
    /// silence.
    fn allow_for_callback(&self, progress: &Progress) {
        *progress.0.lock() = Some(Instant::now() + self.timeout * (TIMEOUTS - 1));
    }

    async fn attempt(
        &self,
        endpoint: &Endpoint,
        credentials: Option<&Credentials>,
        requirements: Requirements<'_>,
        progress: &Progress,
    ) -> std::result::Result<Stream, OpenError> {
        let attempt = async {
            let socket = connect(endpoint)
                .await
                .map_err(|it| OpenError::Other(connect_error(endpoint, &it)))?;
            self.detect_wrong_scheme(endpoint, async {
                let mut stream = self.secure(endpoint, socket).await.map_err(OpenError::Other)?;
                log_in(&mut stream, credentials, self.login.database, requirements).await?;
                Ok(stream)
            })
            .await
        };
        let limit = self.timeout * TIMEOUTS;
        let mut attempt = pin!(tokio::time::timeout(limit, attempt));
        // The task is woken when the server has answered a step, so each poll counts as progress.
        let opened = poll_fn(|context| {
            *progress.0.lock() = Some(Instant::now());
            attempt.as_mut().poll(context)
        });
        let late = |_| Err(OpenError::Other(unavailable(format!("no answer within {limit:?}"))));
        opened.await.unwrap_or_else(late)
    }

    /// With the wrong scheme a server falls silent or hangs up, just as a failing one does. So
    /// until a connection has succeeded, a second one tries the other scheme to tell the two apart.
    async fn detect_wrong_scheme(
        &self,
        endpoint: &Endpoint,
        handshake: impl Future<Output = std::result::Result<Stream, OpenError>>,
    ) -> std::result::Result<Stream, OpenError> {
        if self.has_connected.load(Relaxed) {
            return handshake.await;
        }
        let limit = CHECK_SCHEME_AFTER.min(self.timeout * 2);
        let try_other_scheme = || async {
            let asked = tokio::time::timeout(limit, wrong_scheme(endpoint, self.login.tls));
            asked.await.ok().flatten().map(OpenError::Other)
        };
        let late_check = async {
            tokio::time::sleep(limit).await;
            try_other_scheme().await
        };
        let outcome = match select(pin!(handshake), pin!(late_check)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((Some(error), _)) => return Err(error),
            Either::Right((None, handshake)) => return handshake.await,
        };
        match outcome {
            Err(OpenError::Io(error)) => {
                Err(try_other_scheme().await.unwrap_or(OpenError::Io(error)))
            }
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

    fn explain(&self, error: OpenError) -> BackendError {
        let error = match error {
            OpenError::Other(error) => return error,
            OpenError::Io(error) => error,
            OpenError::Login(reply) if self.is_for_sentinels => {
                return reply.misconfiguration(
                    "a sentinel refused its login; set `?sentinel_password=…` in the URL",
                );
            }
            OpenError::Login(reply) if reply.code() == "NOAUTH" => return reply.to_error(),
            OpenError::Login(reply) => {
                return reply.misconfiguration(
                    "Redis refused the user name or the password; in a URL, `%` is written `%25`",
                );
            }
        };
        #[cfg(feature = "tls")]
        if let Some(error) = self.tls.as_ref().and_then(|tls| tls.misconfiguration(&error)) {
            return error;
        }
        unavailable(error.to_string())
    }
}

fn connect_error(endpoint: &Endpoint, error: &io::Error) -> BackendError {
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
