//! `init` and the environment, which a process meets only once.

use std::collections::HashSet;

use test_servers::{Certificates, Server, free_port};

use crate::worker::command;

const STORED: &str = "Some(\"put\")\n";

/// Its output, and its log with any error.
fn run(job: &str, variables: &[(&str, &str)]) -> (String, String) {
    let output = command(&[job], variables).output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_environment_chooses_the_backend_however_it_is_typed() {
    let server = Server::start();
    let url = format!(" \"{}/\"\r\n", server.url());
    for (backend, output, keys) in
        [("off", "None\n", 0), (" Memory\r", STORED, 0), ("", STORED, 1), ("REDIS ", STORED, 1)]
    {
        server.run("FLUSHALL");
        let variables =
            [("REDIS_URL", &*url), ("SEAWALL_BACKEND", backend), ("SEAWALL_NAMESPACE", " eu ")];
        let (printed, log) = run("put", &variables);
        assert_eq!((&*printed, log.lines().count()), (output, 1), "{backend}: {log}");
        assert!(log.contains("caching has started"), "{log}");
        assert_eq!(server.keys(), vec!["eu:hot:1"; keys]);
    }
}

#[test]
fn each_mistake_is_named() {
    let memory = ("SEAWALL_BACKEND", "memory");
    let secure = ("REDIS_URL", &*format!("rediss://127.0.0.1:{}", free_port()));
    for (job, variables, message) in [
        ("put", &[][..], "REDIS_URL: it is not set"),
        ("put", &[("REDIS_URL", "localhost:6379")], "must start with redis://"),
        ("put", &[("SEAWALL_BACKEND", "moka")], "must be memory, redis, tiered or off"),
        ("put", &[memory, ("SEAWALL_NAMESPACE", "a:b")], "namespace"),
        (
            "put",
            &[memory, ("SEAWALL_TIMEOUT", "250")],
            "SEAWALL_TIMEOUT: this duration has no unit",
        ),
        ("put", &[memory, ("SEAWALL_LEASE", "2M")], "SEAWALL_LEASE: `M` could be"),
        ("put", &[secure, ("SEAWALL_TLS_INSECURE", "maybe")], "must be true or false"),
        ("put", &[secure, ("SEAWALL_TLS_CERT", "client.pem")], "SEAWALL_TLS_KEY: it is not set"),
        ("put", &[secure, ("SSL_CERT_FILE", "/nowhere.pem")], "SSL_CERT_FILE: the trusted"),
        ("put", &[secure, ("SEAWALL_PASSWORD_FILE", "/nowhere")], "the file can't be read"),
        ("twice", &[memory], "called twice"),
    ] {
        let (output, log) = run(job, variables);
        assert!(output.is_empty() && log.contains(message), "{message}: {log}");
    }
}

#[test]
fn tls_and_the_password_come_from_the_environment() {
    let (certificates, port) = (Certificates::for_server("127.0.0.1"), free_port());
    let server = Server::with_config(&certificates.redis_config(port), &[]);
    server.run("ACL SETUSER app on >hunter2 ~* &* +@all");
    let url = format!("rediss://app:@127.0.0.1:{port}");
    let [ca, certificate, key, password] =
        ["ca.pem", "client.pem", "client.key", "password"].map(|file| certificates.path(file));
    std::fs::write(&password, "\u{feff}hunter2\r\n\r\n").unwrap();
    let run_trusting = |trust| {
        let login = [("SEAWALL_TLS_CERT", &*certificate), ("SEAWALL_TLS_KEY", &key)];
        let others = [("REDIS_URL", &*url), ("SEAWALL_PASSWORD_FILE", &password), trust];
        run("put", &[&login[..], &others, &[("SEAWALL_TIMEOUT", "10 s")]].concat())
    };

    let strangers = Certificates::for_server("127.0.0.1");
    let strangers = strangers.path("ca.pem");
    let (_, log) = run_trusting(("SSL_CERT_FILE", &*strangers));
    assert!(log.contains("error: ") && log.contains("certificate is not trusted"), "{log}");
    for trust in
        [("SSL_CERT_FILE", &*ca), ("SEAWALL_TLS_CA", &ca), ("SEAWALL_TLS_INSECURE", "True ")]
    {
        server.run("FLUSHALL");
        assert_eq!(run_trusting(trust).0, STORED);
        assert_eq!(server.keys(), ["cache:hot:1"]);
    }
}

#[test]
fn workers_that_fork_before_init_are_not_taken_for_one() {
    let server = Server::start();
    let client = test_servers::redis::Client::open(server.url()).unwrap();
    let mut connection = client.get_connection().unwrap();
    let mut notices = connection.as_pubsub();
    notices.subscribe("cache:#notices:0").unwrap();
    notices.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    run("forked", &[("REDIS_URL", &server.url())]);

    let field = |text: String, place| text.split(' ').nth(place).unwrap().to_owned();
    // The last six digits are each notice's own.
    let origin = |_| {
        u64::from_str_radix(&field(notices.get_message().unwrap().get_payload().unwrap(), 2), 16)
            .unwrap()
            >> 24
    };
    let origins: HashSet<_> = (0..4).map(origin).collect();
    let tokens: HashSet<_> =
        server.keys().iter().map(|key| field(server.get(key).unwrap(), 7)).collect();
    assert_eq!((origins.len(), tokens.len()), (2, 2));
}

#[test]
fn processes_that_first_call_different_instantiations_get_their_own() {
    let server = Server::start();
    let size =
        |of| command(&["size", of], &[("REDIS_URL", &server.url())]).output().unwrap().stdout;
    let printed = ["u8", "u8", "u16", "u16", "u8"].map(|of| String::from_utf8(size(of)).unwrap());
    assert_eq!(printed, ["loading\n1\n", "1\n", "loading\n2\n", "2\n", "loading\n1\n"]);
}
