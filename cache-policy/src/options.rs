//! The options as they were written.

use std::time::Duration;

use crate::bloom::Bloom;
use crate::breaker::Breaker;
use crate::strategy::Strategy;

/// The options as they were written. The macro and the builder both fill this in.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Options {
    pub strategy: Strategy,
    pub ttl: Option<Duration>,
    pub idle: Option<Duration>,
    pub jitter: Option<Duration>,
    pub null_ttl: Option<Duration>,
    pub max_stale: Option<Duration>,
    pub keep_warm: Option<Duration>,
    pub local_ttl: Option<Duration>,
    pub local_only: bool,
    pub capacity: Option<u64>,
    pub max_bytes: Option<u64>,
    pub version: Option<u32>,
    pub hash_key: bool,
    pub bloom: Option<Bloom>,
    pub max_loads: Option<usize>,
    pub load_timeout: Option<Duration>,
    pub soft_timeout: Option<Duration>,
    pub max_wait: Option<Duration>,
    pub breaker: Option<Breaker>,
    pub compress: bool,
    pub audit: Option<bool>,
    /// The codec that was asked for, if any.
    pub codec: Option<CodecKind>,
    pub has_weigher: bool,
    pub has_ttl_from: bool,
    pub has_fallback: bool,
    /// Known to have no value that counts as an absence.
    pub is_never_absent: bool,
    /// Known to have values that serde can't size.
    pub lacks_serde: bool,
}

/// How values are encoded for the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CodecKind {
    Json,
    Bincode,
    Custom,
}
