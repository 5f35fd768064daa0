//! Settings from the environment, as people type them there.

use std::env::{self, VarError};
use std::fmt::Display;
use std::time::Duration;

use cache_core::InitError;

pub(crate) fn invalid(setting: &'static str, problem: impl Display) -> InitError {
    InitError::Setting { setting, problem: problem.to_string() }
}

/// A variable that is blank counts as unset.
pub(crate) fn text(name: &'static str) -> Result<Option<String>, InitError> {
    match env::var(name) {
        Ok(text) => {
            let text = text.trim().trim_matches(['"', '\'']);
            Ok((!text.is_empty()).then(|| text.to_owned()))
        }
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(invalid(name, "it is not UTF-8")),
    }
}

pub(crate) fn duration(name: &'static str) -> Result<Option<Duration>, InitError> {
    let parse = |text: String| cache_policy::parse_duration(name, &text);
    text(name)?.map(parse).transpose().map_err(|problem| invalid(name, problem))
}

#[cfg(feature = "redis")]
pub(crate) fn redis_options() -> Result<cache_redis::Options, InitError> {
    let mut options = cache_redis::Options::default();
    options.tls_ca = text("SEAWALL_TLS_CA")?;
    options.tls_certificate = text("SEAWALL_TLS_CERT")?;
    options.tls_key = text("SEAWALL_TLS_KEY")?;
    options.tls_server_name = text("SEAWALL_TLS_SERVER_NAME")?;
    let insecure = text("SEAWALL_TLS_INSECURE")?.map(|text| text.trim().to_lowercase());
    options.tls_insecure = match insecure.as_deref() {
        Some("true" | "1" | "yes" | "on") => true,
        None | Some("false" | "0" | "no" | "off") => false,
        Some(_) => return Err(invalid("SEAWALL_TLS_INSECURE", "it must be true or false")),
    };
    options.password_file = text("SEAWALL_PASSWORD_FILE")?.map(|path| path.trim().into());
    Ok(options)
}
