//! How encoding and decoding fail.

use crate::error::BoxError;

/// Why a value could not be encoded or decoded. It is counted, and its text is never logged,
/// because it may quote the value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CodecError {
    /// The format's own error.
    #[error(transparent)]
    Format(BoxError),
    /// The value would come back different.
    #[error("the encoding loses part of the value")]
    Lossy,
    /// The value is over the size limit.
    #[error("the value is over the size limit")]
    TooLarge,
}

impl CodecError {
    /// Wraps a format's own error, or a message.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self::Format(error.into())
    }
}
