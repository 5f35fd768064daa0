//! The variables that say how Redis is reached.

use cache_core::InitError;
use cache_core::variables::{invalid, text};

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
