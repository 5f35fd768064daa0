//! The settings that don't fit in a URL.

use std::path::{Path, PathBuf};

use super::credentials::{Credentials, CredentialsSource};
use crate::address::UrlError;

/// Settings for TLS and the login. Each PEM is the path of a file, or else the text itself.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The PEM of the authorities to trust, in place of the system's.
    pub tls_ca: Option<String>,
    /// The PEM of this client's certificate, and of any that lead to its authority.
    pub tls_certificate: Option<String>,
    /// The PEM of that certificate's key.
    pub tls_key: Option<String>,
    /// The name that the server's certificate must have, in place of its address.
    pub tls_server_name: Option<String>,
    /// Whether any certificate will do.
    pub tls_insecure: bool,
    /// Where the login comes from, in place of the URL.
    pub credentials: Option<CredentialsSource>,
    /// A file with the password, which is read as `credentials` would be called, unless those are set.
    pub password_file: Option<PathBuf>,
    /// The size of the largest value that is stored. A reply may be twice that, and 64 MiB at least.
    pub max_value_bytes: usize,
}

/// What is wrong with a URL or with [`Options`]. It never repeats them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The URL is malformed.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// A setting is unusable, or contradicts another.
    #[error("{setting}: {problem}")]
    Setting {
        /// The environment variable that stands for it.
        setting: &'static str,
        /// What is wrong, and the fix.
        problem: String,
    },
}

impl SetupError {
    pub(super) fn setting(setting: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { setting, problem: problem.into() }
    }
}

impl Options {
    pub(crate) fn largest_reply(&self) -> usize {
        self.max_value_bytes.saturating_mul(2).max(64 << 20)
    }

    pub(super) fn credentials_source(&self) -> Result<Option<CredentialsSource>, SetupError> {
        let (None, Some(path)) = (&self.credentials, self.password_file.clone()) else {
            return Ok(self.credentials.clone());
        };
        drop(read_password(&path)?);
        Ok(Some(CredentialsSource::new(move || std::future::ready(read_password(&path)))))
    }

    /// A setting that would be ignored is refused, since its author expects it to protect something.
    pub(super) fn validate(&self, has_tls: bool) -> Result<(), SetupError> {
        let given = [
            ("SEAWALL_TLS_CA", self.tls_ca.is_some()),
            ("SEAWALL_TLS_CERT", self.tls_certificate.is_some()),
            ("SEAWALL_TLS_KEY", self.tls_key.is_some()),
            ("SEAWALL_TLS_SERVER_NAME", self.tls_server_name.is_some()),
        ];
        let (setting, problem) = match given.iter().find(|(_, is_given)| *is_given) {
            Some((setting, _)) if !has_tls => {
                (*setting, "it is for TLS, so the URL must start with rediss:// or valkeys://")
            }
            _ if self.tls_certificate.is_some() && self.tls_key.is_none() => {
                ("SEAWALL_TLS_KEY", "it is not set, and a client certificate needs its key")
            }
            _ if self.tls_certificate.is_none() && self.tls_key.is_some() => {
                ("SEAWALL_TLS_CERT", "it is not set, and a client's key needs its certificate")
            }
            _ if self.tls_insecure && self.tls_ca.is_some() => (
                "SEAWALL_TLS_INSECURE",
                "it would ignore the CA that is given; remove one of the two",
            ),
            _ => return Ok(()),
        };
        Err(SetupError::setting(setting, problem))
    }
}

fn read_password(path: &Path) -> Result<Credentials, SetupError> {
    let wrong = |problem| SetupError::setting("SEAWALL_PASSWORD_FILE", problem);
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| wrong(format!("the file can't be read: {error}")))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(wrong("the file is empty".into())),
        lines if lines.contains(['\n', '\r']) => {
            Err(wrong("the file must have only one line".into()))
        }
        password => Ok(Credentials::password(password)),
    }
}
