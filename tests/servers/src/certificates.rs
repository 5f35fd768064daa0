use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tempfile::TempDir;

/// A private authority, with a certificate for a server and one for a client. The files are `ca.pem`,
/// `server.pem`, `server.key`, `client.pem` and `client.key`.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn for_server(name: &str) -> Self {
        let this = Self(TempDir::new().unwrap());
        let params = |names: &[String], common_name: &str| {
            let mut params = CertificateParams::new(names).unwrap();
            params.distinguished_name.push(DnType::CommonName, common_name);
            params
        };
        let mut authority = params(&[], &this.path("ca"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(this.path("ca.pem"), authority.pem()).unwrap();
        for role in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let certificate = params(&[name.into()], role).signed_by(&key, &authority).unwrap();
            std::fs::write(this.path(&format!("{role}.pem")), certificate.pem()).unwrap();
            std::fs::write(this.path(&format!("{role}.key")), key.serialize_pem()).unwrap();
        }
        this
    }

    /// Replaces the server's certificate with one that is its own authority, as `openssl req -x509` makes.
    pub fn self_sign(&self, names: &[&str], has_expired: bool) {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        let (mut params, key) =
            (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        if has_expired {
            params.not_after = rcgen::date_time_ymd(2000, 1, 1);
        }
        std::fs::write(self.path("server.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
        std::fs::write(self.path("server.key"), key.serialize_pem()).unwrap();
    }

    pub fn path(&self, file: &str) -> String {
        PathBuf::from(self.0.path()).join(file).display().to_string()
    }

    /// Has Redis serve TLS on `port`. By default it then asks for a client's certificate.
    pub fn redis_config(&self, port: u16) -> String {
        let [ca, certificate, key] = ["ca.pem", "server.pem", "server.key"].map(|it| self.path(it));
        format!(
            "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {certificate}\ntls-key-file {key}"
        )
    }

    /// For a server that asks for a client's certificate.
    pub(crate) fn server_config(&self) -> ServerConfig {
        #[allow(deprecated, reason = "ring builds without cmake")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let certificate = |file| CertificateDer::from_pem_file(self.path(file)).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate("ca.pem")).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let key = PrivateKeyDer::from_pem_file(self.path("server.key")).unwrap();
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_client_cert_verifier(clients.build().unwrap());
        builder.with_single_cert(vec![certificate("server.pem")], key).unwrap()
    }
}
