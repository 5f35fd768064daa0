//! What users call.

pub mod builder;
pub mod cache;
#[cfg(feature = "metrics")]
pub mod export;
pub mod loading;
pub mod lock;
pub mod named;
pub mod process;
pub mod warm;

/// Called when the process starts caching, or defines a cache.
pub(crate) fn start_exporting() {
    #[cfg(feature = "metrics")]
    export::keep_publishing();
}
