//! TLS to a real Redis, which asks for a client's certificate by default. `tests/fleet` has the cases
//! that come from the environment.

use seawall::Config;
use test_servers::{Certificates, Server, free_port};

use crate::support::start;
use crate::{expect_caching, patient, refusal};

const NAME: &str = "cache.example.org";

struct Secure {
    server: Server,
    certificates: Certificates,
    url: String,
}

impl Secure {
    fn start(more: &str) -> Self {
        let (certificates, port) = (Certificates::for_server(NAME), free_port());
        let server =
            Server::with_config(&format!("{}\n{more}", certificates.redis_config(port)), &[]);
        Self { server, certificates, url: format!("rediss://127.0.0.1:{port}") }
    }

    fn trusting(&self) -> Config {
        patient(&self.url).tls_ca(self.certificates.path("ca.pem")).tls_server_name(NAME)
    }
}

fn showing(config: Config, certificates: &Certificates) -> Config {
    config.tls_client_certificate(certificates.path("client.pem"), certificates.path("client.key"))
}

#[tokio::test]
async fn a_client_certificate_a_private_ca_and_another_name_work_from_files_or_text() {
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let secure = Secure::start(&format!("tls-protocols {protocol}"));
        let text = |file| std::fs::read_to_string(secure.certificates.path(file)).unwrap();
        let as_typed = patient(secure.url.replace("rediss", "valkeys"))
            .tls_ca(text("ca.pem").replace('\n', "\r\n  "))
            .tls_client_certificate(text("client.pem").replace('\n', "\\n"), text("client.key"))
            .tls_server_name(format!("{NAME} "));
        let insecure = showing(patient(&secure.url).tls_insecure(true), &secure.certificates);
        for config in [showing(secure.trusting(), &secure.certificates), as_typed, insecure] {
            expect_caching(&start(config).await).await;
        }
    }
}

#[tokio::test]
async fn each_mistake_fails_init_with_its_fix() {
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let secure = Secure::start(&format!("tls-protocols {protocol}"));
        let (ours, strangers) = (&secure.certificates, Certificates::for_server(NAME));
        let right = || showing(secure.trusting(), ours);
        let plain = secure.server.url();
        for (config, fix) in [
            (secure.trusting(), "wants a client certificate; set SEAWALL_TLS_CERT"),
            (showing(secure.trusting(), &strangers), "refused the client certificate"),
            (right().tls_ca(strangers.path("ca.pem")), "give its authority in SEAWALL_TLS_CA"),
            (right().tls_server_name("other"), "give that in SEAWALL_TLS_SERVER_NAME"),
            (right().tls_server_name("a:6379"), "with no port"),
            (right().tls_ca("/nowhere/ca.pem"), "SEAWALL_TLS_CA: the file that it names can't"),
            (right().tls_ca(ours.path("client.key")), "holds no certificate"),
            (right().tls_insecure(true), "remove one of the two"),
            (
                right().tls_client_certificate(ours.path("client.pem"), ours.path("server.key")),
                "go with",
            ),
            (right().tls_client_certificate(ours.path("client.pem"), "hunter2"), "SEAWALL_TLS_KEY"),
            (right().redis_url(&plain), "must start with rediss://"),
            (
                right().redis_url(plain.replace("redis", "rediss")),
                "doesn't speak TLS; use redis://",
            ),
            (patient(secure.url.replace("rediss", "redis")), "speaks TLS; use rediss://"),
        ] {
            let message = refusal(config).await;
            assert!(message.contains(fix), "{protocol}: {fix}: {message}");
        }
    }
}

#[tokio::test]
async fn a_certificate_that_is_replaced_on_disk_is_used_for_the_next_connection() {
    let (secure, next) = (Secure::start(""), Certificates::for_server(NAME));
    let process = start(showing(secure.trusting(), &secure.certificates)).await;
    for file in ["client.pem", "client.key"] {
        std::fs::copy(next.path(file), secure.certificates.path(file)).unwrap();
    }
    secure.server.run(&format!("CONFIG SET tls-ca-cert-file {}", next.path("ca.pem")));
    secure.server.run("CLIENT KILL TYPE normal");
    expect_caching(&process).await;
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_only_as_it_is_given() {
    let secure = Secure::start("tls-auth-clients no");
    let (certificates, other) = (&secure.certificates, Certificates::for_server(NAME));
    let serving = |names: &[&str], has_expired| {
        certificates.self_sign(names, has_expired);
        // It has Redis read its files again.
        secure.server.run(&format!("CONFIG SET tls-session-cache-size {}", fastrand::u16(1..)));
        secure.trusting().tls_ca(certificates.path("server.pem"))
    };
    expect_caching(&start(serving(&[NAME], false)).await).await;
    other.self_sign(&[NAME], false);
    let strangers = serving(&[NAME], false).tls_ca(other.path("server.pem"));
    assert!(refusal(strangers).await.contains("is not trusted"));
    assert!(refusal(serving(&["other"], false)).await.contains("for another name"));
    assert!(refusal(serving(&[], false)).await.contains("has no subjectAltName"));
    assert!(refusal(serving(&[NAME], true)).await.contains("has expired"));
}
