//! The shop behind the strictest stand-in for a hosted Redis.

use std::time::Duration;

use tempfile::tempdir;
use test_servers::{Certificates, Host, Server};

use crate::process::Shop;
use crate::replay::{read_trace, replay};

/// `TRACE` names a file of ids to replay, in place of made-up ones.
#[test]
fn every_row_is_right_over_tls_with_a_client_certificate_and_tokens() {
    let (folder, server) = (tempdir().unwrap(), Server::start());
    let certificates = Certificates::for_server("cache.example.org");
    let host = Host::with_tls(server.port, &certificates);
    host.refuse_mget_across_slots();
    let [ca, certificate, key, token] =
        ["ca.pem", "client.pem", "client.key", "token"].map(|file| certificates.path(file));
    std::fs::write(&token, host.issue_token(Duration::from_secs(15 * 60))).unwrap();
    let variables = [
        ("REDIS_URL", &*host.url()),
        ("SEAWALL_BACKEND", "redis"),
        ("SEAWALL_TIMEOUT", "10s"),
        ("SEAWALL_PASSWORD_FILE", &token),
        ("SEAWALL_TLS_CA", &ca),
        ("SEAWALL_TLS_CERT", &certificate),
        ("SEAWALL_TLS_KEY", &key),
        ("SEAWALL_TLS_SERVER_NAME", "cache.example.org"),
    ];
    let shop = Shop::start(folder.path(), &variables);

    let ids = match std::env::var_os("TRACE") {
        Some(trace) => read_trace(trace.as_ref()).unwrap(),
        None => (0..600).map(|step| step * step % 200 * 150).collect(),
    };
    let queries = replay(&shop.url, folder.path().join("shop.db"), &ids).unwrap();
    println!("{} requests, all right, made {queries} database queries", ids.len());
    assert!(queries < ids.len() as u64 / 2, "{queries}");
    shop.send("PUT /shops/150", r#"{"name": "Renamed", "open": false}"#);
    assert_eq!(shop.get("/shops/150/overview")["shop"]["name"], "Renamed");

    let (_, metrics) = shop.send_as("", "GET /metrics", "");
    let errors: Vec<_> =
        metrics.lines().filter(|it| it.starts_with("seawall_backend_errors")).collect();
    assert!(!errors.is_empty() && errors.iter().all(|line| line.ends_with(" 0")), "{errors:?}");
    // A refused `MGET` is how Seawall learns to read one key at a time.
    assert!(host.violations().iter().all(|it| it.starts_with("MGET")), "{:?}", host.violations());
}
