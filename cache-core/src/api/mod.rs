//! What users call.

pub mod batches;
pub mod builder;
pub mod cache;
pub mod context;
#[cfg(feature = "databases")]
pub mod database;
#[cfg(feature = "metrics")]
pub mod export;
pub mod loading;
pub mod lock;
pub mod named;
pub mod process;
pub mod warm;

#[cfg(not(feature = "metrics"))]
pub mod export {
    pub(crate) fn keep_publishing() {}
}
