//! Verifies a server's certificate when the system's roots are not used.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

#[derive(Debug)]
pub(super) enum Verifier {
    /// Encrypts, and checks nothing.
    Insecure,
    /// Accepts a certificate that one of the `listed` authorities has signed, or that is itself
    /// listed.
    Private { signed: Arc<WebPkiServerVerifier>, listed: Vec<CertificateDer<'static>> },
}

/// rustls has no name of its own for these reasons.
pub(super) fn is_because(error: &Error, reason: &str) -> bool {
    format!("{error:?}").contains(reason)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::Private { signed, listed } = self else {
            return Ok(ServerCertVerified::assertion());
        };
        match signed.verify_server_cert(own, chain, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority. This error comes
            // only once its dates have passed their check.
            Err(error) if is_because(&error, "CaUsedAsEndEntity") && listed.contains(own) => {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Insecure => Ok(HandshakeSignatureValid::assertion()),
            Self::Private { signed, .. } => signed.verify_tls12_signature(message, own, signature),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Insecure => Ok(HandshakeSignatureValid::assertion()),
            Self::Private { signed, .. } => signed.verify_tls13_signature(message, own, signature),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms =
            CryptoProvider::get_default().map(|it| it.signature_verification_algorithms);
        algorithms.map(|it| it.supported_schemes()).unwrap_or_default()
    }
}
