//! What users call.

pub mod builder;
pub mod cache;
#[cfg(feature = "metrics")]
pub mod export;
mod loading;
pub mod lock;
pub mod process;
pub mod registry;
pub mod warm;

/// Called when the process starts caching, or defines a cache.
pub(crate) fn start_exporting() {
    #[cfg(feature = "metrics")]
    export::keep_publishing();
}
