//! Finds out whether a port that won't finish a handshake speaks the other scheme. It sends no login.

use cache_core::backend::BackendError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::socket::connect;
use crate::address::Endpoint;
use crate::error::misconfigured;

/// A TLS record with a hello that is cut short, which a TLS server answers with an alert.
const BROKEN_HELLO: &[u8] = b"\x16\x03\x01\x00\x06\x01\x00\x00\x02\x03\x03";
const TLS_ALERT: u8 = 0x15;

pub(super) fn port_lacks_tls() -> BackendError {
    misconfigured("the port doesn't speak TLS; use redis://, or the server's port for TLS")
}

pub(super) fn port_needs_tls() -> BackendError {
    misconfigured("the port speaks TLS; use rediss://, with seawall's feature `redis-tls`")
}

pub(super) fn is_tls(first_byte: u8) -> bool {
    first_byte == TLS_ALERT
}

/// The misconfiguration, if the port speaks the other scheme. It may never return, so give it a
/// timeout.
pub(super) async fn wrong_scheme(endpoint: &Endpoint, has_tls: bool) -> Option<BackendError> {
    let mut socket = connect(endpoint).await.ok()?;
    socket.write_all(if has_tls { b"*1\r\n$4\r\nPING\r\n" } else { BROKEN_HELLO }).await.ok()?;
    match socket.read_u8().await.ok()? {
        b'+' | b'-' if has_tls => Some(port_lacks_tls()),
        first if is_tls(first) && !has_tls => Some(port_needs_tls()),
        _ => None,
    }
}
