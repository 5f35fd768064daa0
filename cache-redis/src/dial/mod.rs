//! Opens a connection: the socket, TLS and the login. A failure is reported as transient, or as a
//! misconfiguration with its fix.

mod credentials;
mod dialer;
mod login;
mod options;
mod scheme;
mod socket;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
mod verifier;

pub(crate) use self::credentials::RenewedLogins;
pub use self::credentials::{Credentials, CredentialsSource};
pub(crate) use self::dialer::{Dialer, Progress};
pub(crate) use self::login::Requirements;
pub use self::options::{Options, SetupError};
pub(crate) use self::socket::Stream;
