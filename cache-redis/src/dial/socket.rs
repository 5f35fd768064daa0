//! Connects a TCP or Unix socket.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::address::Endpoint;

/// Shorter than the time after which the large clouds forget an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {
    /// The socket, if its bytes are the stream's own.
    fn plain_socket(&self) -> Option<SockRef<'_>> {
        None
    }
}

impl Duplex for TcpStream {
    fn plain_socket(&self) -> Option<SockRef<'_>> {
        Some(self.into())
    }
}

#[cfg(unix)]
impl Duplex for tokio::net::UnixStream {
    fn plain_socket(&self) -> Option<SockRef<'_>> {
        Some(self.into())
    }
}

#[cfg(feature = "tls")]
impl Duplex for tokio_rustls::client::TlsStream<Stream> {}

pub(crate) type Stream = Box<dyn Duplex>;

pub(super) async fn connect(endpoint: &Endpoint) -> io::Result<Stream> {
    let Some(port) = endpoint.port else {
        #[cfg(unix)]
        return Ok(Box::new(tokio::net::UnixStream::connect(&endpoint.host).await?));
        #[cfg(not(unix))]
        return Err(io::ErrorKind::Unsupported.into());
    };
    let socket = TcpStream::connect((&*endpoint.host, port)).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(Box::new(socket))
}
