//! Opens a connection: the socket, TLS and the login. Where that fails, it says whether the cause
//! will pass, and if not how to mend it.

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
pub(crate) use self::dialer::{Dialer, Steps};
pub(crate) use self::login::Needs;
pub use self::options::{Options, SetupError};
pub(crate) use self::socket::Stream;
