//! TLS, with rustls.

use std::io;
use std::sync::Arc;

use cache_core::backend::{BackendError, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription as Alert, CertificateError, ClientConfig, InconsistentKeys, RootCertStore,
};
use tokio_rustls::TlsConnector;

use super::options::{Options, SetupError};
use super::scheme::port_lacks_tls;
use super::socket::Stream;
use super::verifier::{Verifier, is_because};
use crate::address::Endpoint;
use crate::error::{misconfigured, unavailable};

const NAMELESS: &str = "the server's certificate has no subjectAltName, and its CN doesn't count; issue \
                        it again with one, or else set SEAWALL_TLS_INSECURE=true and no CA";

type SetupResult<T> = std::result::Result<T, SetupError>;

pub(super) struct Tls {
    options: Options,
    server_name: Option<ServerName<'static>>,
    /// `None` if the options name the authorities, or accept any certificate.
    system_roots: Option<Arc<RootCertStore>>,
}

impl Tls {
    pub fn new(options: &Options) -> SetupResult<Self> {
        // It fails only if the program has chosen a provider of its own.
        #[allow(deprecated, reason = "ring builds without cmake; a program can install another")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let name = |name: &String| {
            let problem = "it must be a host name or an IP address, with no port";
            ServerName::try_from(name.trim().to_owned())
                .map_err(|_| SetupError::setting("SEAWALL_TLS_SERVER_NAME", problem))
        };
        let trusts_system = options.tls_ca.is_none() && !options.tls_insecure;
        let tls = Self {
            options: options.clone(),
            server_name: options.tls_server_name.as_ref().map(name).transpose()?,
            system_roots: trusts_system.then(system_roots).transpose()?,
        };
        tls.config()?;
        Ok(tls)
    }

    /// The files are read for each connection, since certificates are replaced while a program runs.
    fn config(&self) -> SetupResult<ClientConfig> {
        let Options { tls_ca, tls_certificate, tls_key, .. } = &self.options;
        #[allow(deprecated, reason = "it takes the provider that `new` or the program installed")]
        let builder = ClientConfig::builder();
        let provider = Arc::clone(builder.crypto_provider());
        let builder = match &self.system_roots {
            Some(roots) => builder.with_root_certificates(Arc::clone(roots)),
            None => {
                let verifier =
                    tls_ca.as_ref().map(|ca| private_verifier(ca, &provider)).transpose()?;
                let verifier = Arc::new(verifier.unwrap_or(Verifier::Insecure));
                builder.dangerous().with_custom_certificate_verifier(verifier)
            }
        };
        let Some((certificate, key)) = tls_certificate.as_ref().zip(tls_key.as_ref()) else {
            return Ok(builder.with_no_client_auth());
        };
        let identity = SingleCertAndKey::from(identity(certificate, key, &provider)?);
        Ok(builder.with_client_cert_resolver(Arc::new(identity)))
    }

    pub async fn secure(&self, endpoint: &Endpoint, socket: Stream) -> Result<Stream> {
        let config = self.config().map_err(|error| misconfigured(error.to_string()))?;
        let name = self.server_name.clone().or_else(|| endpoint.host.clone().try_into().ok());
        let nameless = || misconfigured("TLS can't verify that host; set SEAWALL_TLS_SERVER_NAME");
        let connector = TlsConnector::from(Arc::new(config));
        match connector.connect(name.ok_or_else(nameless)?, socket).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => {
                Err(self.misconfiguration(&error).unwrap_or_else(|| unavailable(error.to_string())))
            }
        }
    }

    /// The misconfiguration that `error` shows, if any. It applies to reads too, since a server
    /// refuses a client's certificate only after the handshake.
    pub fn misconfiguration(&self, error: &io::Error) -> Option<BackendError> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

        let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
        let has_certificate = self.options.tls_certificate.is_some();
        let fix = match error {
            InvalidMessage(_) => return Some(port_lacks_tls()),
            AlertReceived(Alert::InternalError) => return None,
            InvalidCertificate(NotValidForNameContext { presented, .. })
                if presented.is_empty() =>
            {
                NAMELESS
            }
            InvalidCertificate(_) if is_because(error, "UnsupportedCertVersion") => NAMELESS,
            InvalidCertificate(
                CertificateError::Expired | CertificateError::ExpiredContext { .. },
            ) => "the server's certificate has expired; renew it",
            InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
                "the server's certificate is for another name; give that in SEAWALL_TLS_SERVER_NAME"
            }
            InvalidCertificate(_) => {
                "the server's certificate is not trusted; give its authority in SEAWALL_TLS_CA, or \
                 if it has none set SEAWALL_TLS_INSECURE=true"
            }
            AlertReceived(
                Alert::CertificateRequired | Alert::HandshakeFailure | Alert::BadCertificate,
            ) if !has_certificate => {
                "the server wants a client certificate; set SEAWALL_TLS_CERT and SEAWALL_TLS_KEY"
            }
            AlertReceived(_) if has_certificate => {
                "the server refused the client certificate; it must be valid now, and from an \
                 authority that the server trusts"
            }
            _ => "the TLS handshake failed; the server must offer TLS 1.2 or 1.3",
        };
        Some(misconfigured(format!("{fix} ({error})")))
    }
}

fn system_roots() -> SetupResult<Arc<RootCertStore>> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if !roots.is_empty() {
        return Ok(Arc::new(roots));
    }
    let cause = found.errors.first().map_or("there are none".into(), ToString::to_string);
    let problem = format!(
        "the trusted certificates can't be read ({cause}); mend or unset this variable, install \
         ca-certificates, or set SEAWALL_TLS_CA"
    );
    Err(SetupError::setting("SSL_CERT_FILE", problem))
}

fn private_verifier(source: &str, provider: &Arc<CryptoProvider>) -> SetupResult<Verifier> {
    let listed = certificates("SEAWALL_TLS_CA", source)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(listed.iter().cloned());
    match WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(provider)).build() {
        Ok(signed) => Ok(Verifier::Private { signed, listed }),
        Err(_) => Err(SetupError::setting("SEAWALL_TLS_CA", "none of its certificates is valid")),
    }
}

/// The server judges the certificate, so it may be one that rustls can't read, such as the X.509 v1
/// that `openssl x509 -req` makes.
fn identity(certificate: &str, key: &str, provider: &CryptoProvider) -> SetupResult<CertifiedKey> {
    let wrong = |problem| SetupError::setting("SEAWALL_TLS_KEY", problem);
    let chain = certificates("SEAWALL_TLS_CERT", certificate)?;
    let key = PrivateKeyDer::from_pem_slice(&pem("SEAWALL_TLS_KEY", key)?).map_err(|_| {
        wrong("it holds no private key in PEM; keep its line breaks, and remove any passphrase with `openssl pkey`")
    })?;
    let key = provider.key_provider.load_private_key(key);
    let key =
        key.map_err(|_| wrong("it must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"))?;
    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(wrong("it doesn't go with the certificate"))
        }
        _ => Ok(identity),
    }
}

fn certificates(setting: &'static str, source: &str) -> SetupResult<Vec<CertificateDer<'static>>> {
    let all: std::result::Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&pem(setting, source)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| SetupError::setting(setting, "it holds no certificate in PEM"))
}

/// The text with its lines trimmed, as it is after YAML, an env file or an editor on Windows.
fn pem(setting: &'static str, source: &str) -> SetupResult<Vec<u8>> {
    let text = match source.contains("-----BEGIN") {
        true => source.replace("\\n", "\n").into_bytes(),
        false => std::fs::read(source.trim()).map_err(|error| {
            SetupError::setting(setting, format!("the file that it names can't be read: {error}"))
        })?,
    };
    let text = String::from_utf8_lossy(&text);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    Ok(lines.flat_map(|line| [line, "\n"]).collect::<String>().into_bytes())
}
