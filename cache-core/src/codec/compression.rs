//! zstd for large values.

#[cfg(feature = "zstd")]
pub(crate) use with_zstd::*;
#[cfg(not(feature = "zstd"))]
pub(crate) use without_zstd::*;

#[cfg(feature = "zstd")]
mod with_zstd {
    use std::io::Read;

    use crate::codec::error::CodecError;

    const THRESHOLD: usize = 1024;

    /// `None` where compression would not pay.
    pub fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
        (bytes.len() > THRESHOLD)
            .then(|| zstd::bulk::compress(bytes, zstd::DEFAULT_COMPRESSION_LEVEL).ok())?
            .filter(|compressed| compressed.len() < bytes.len())
    }

    /// Stops at `limit` bytes of output, whatever size the frame claims.
    pub fn decompress(bytes: &[u8], limit: usize) -> Result<Vec<u8>, CodecError> {
        let mut plain = Vec::new();
        let most = (limit as u64).saturating_add(1);
        zstd::Decoder::with_buffer(bytes)
            .and_then(|decoder| decoder.take(most).read_to_end(&mut plain))
            .map_err(CodecError::new)?;
        match plain.len() > limit {
            true => Err(CodecError::TooLarge),
            false => Ok(plain),
        }
    }
}

#[cfg(not(feature = "zstd"))]
mod without_zstd {
    use crate::codec::error::CodecError;

    pub fn compress(_: &[u8]) -> Option<Vec<u8>> {
        None
    }

    pub fn decompress(_: &[u8], _: usize) -> Result<Vec<u8>, CodecError> {
        Err(CodecError::new("the `zstd` feature is off"))
    }
}
