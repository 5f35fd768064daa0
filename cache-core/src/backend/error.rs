//! How a call to a backend fails.

/// The failure of a call to a backend. Its text must hold no password, key or value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BackendError {
    /// The store could not be reached in time. A run of these opens the backend's breaker.
    #[error("the backend is unavailable: {0}")]
    Unavailable(String),
    /// The store is alive, and won't do this now, as when it is out of memory or its writes are paused.
    #[error("the backend refused: {0}")]
    Refused(String),
    /// Credentials, permissions or the address are wrong. This fails `init`.
    #[error("the backend is misconfigured: {0}")]
    Misconfigured(String),
}

/// The result of a call to a backend.
pub type Result<T> = std::result::Result<T, BackendError>;
