//! Tokens that expire, and passwords that rotate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use seawall::{Credentials, Mode};
use test_servers::{Host, Server};

use crate::support::{Db, Logs, ms, row, secs, start, until};
use crate::traffic::{cache, get};
use crate::{expect_caching, patient, refusal};

#[tokio::test]
async fn open_connections_get_each_new_token_and_no_notice_is_missed() {
    let (server, db) = (Server::start(), Db::new());
    let host = Arc::new(Host::before(server.port));
    let issuer = Arc::clone(&host);
    let config = patient(host.url()).credentials(move || {
        let token = Credentials::password(issuer.issue_token(secs(2))).valid_for(ms(400));
        async move { Ok::<_, String>(token) }
    });
    let (logs, writer) = (Logs::capture(tracing::Level::INFO), start(patient(server.url())).await);
    let _process = start(config).await.isolate();
    get(&db, 0).await.unwrap();
    // Its three connections renew each token, and these renewals outlast the first.
    for round in (0..).take_while(|_| host.renewed_and_expired_logins().0 < 3 * 12) {
        assert_eq!(host.renewed_and_expired_logins().1, 0);
        db.set(1, &round.to_string());
        writer.run(cache().invalidate(&1)).await.unwrap();
        until(async || get(&db, 1).await == row(&round.to_string())).await;
    }
    let before = cache().stats();
    get(&db, 0).await.unwrap();
    assert_eq!(cache().stats().local_hits, before.local_hits + 1, "a gap would drop every copy");
    assert_eq!([before.backend_errors, before.subscription_failures], [0, 0]);
    assert_eq!(logs.text(), "");
}

#[tokio::test]
async fn a_rotated_password_costs_no_call() {
    // With a lifetime, the old one is tried first and refused.
    for lifetime in [None, Some(secs(3600))] {
        let (server, db) = (Server::start(), Db::new());
        let password = Arc::new(Mutex::new(String::new()));
        let rotate = |new: &str| {
            server.run(&format!("ACL SETUSER app resetpass on >{new} ~* &* +@all"));
            *password.lock() = new.into();
        };
        rotate("hunter2");
        let current = Arc::clone(&password);
        let config = patient(server.url().replace("//", "//app:@")).credentials(move || {
            let login = Credentials::password(current.lock().clone());
            async move { Ok::<_, String>(lifetime.into_iter().fold(login, Credentials::valid_for)) }
        });
        let _process = start(config.mode(Mode::Redis)).await.isolate();
        get(&db, 1).await.unwrap();
        rotate("hunter2-b");
        server.run("CLIENT KILL USER app");
        assert_eq!((get(&db, 1).await, db.queries()), (row("old"), 1));
        cache().invalidate(&1).await.unwrap();
    }
}

#[tokio::test]
async fn a_callback_that_fails_is_a_warning_and_one_that_is_wrong_an_error() {
    let server = Server::with_config("requirepass hunter2", &[]);
    let wrong = async || Ok::<_, String>(Credentials::password("hunter2-typo").user("default"));
    let message = refusal(patient(server.url()).credentials(wrong)).await;
    assert!(message.contains("refused the user name or the password"), "{message}");
    assert!(!format!("{:?}", Credentials::password("hunter2")).contains("hunter2"));

    for panics in [false, true] {
        let (logs, is_up) =
            (Logs::capture(tracing::Level::TRACE), Arc::new(AtomicBool::new(false)));
        let vault = Arc::clone(&is_up);
        let config =
            patient(server.url()).credentials(move || {
                let is_up = vault.load(SeqCst);
                assert!(is_up || !panics);
                async move {
                    is_up.then(|| Credentials::password("hunter2")).ok_or("the vault is sealed")
                }
            });
        let process = start(config).await;
        assert_eq!(logs.count(if panics { "it panicked" } else { "the vault is sealed" }), 1);
        is_up.store(true, SeqCst);
        expect_caching(&process).await;
        assert_eq!(logs.count("hunter2"), 0);
    }
}
