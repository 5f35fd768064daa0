//! `init` fails for a mistake that will never heal, and starts with a warning in a state that will pass.

use std::io::Write;

use test_servers::{Host, Proxy, Server, redis};

use crate::support::{Logs, start, until};
use crate::traffic::cache;
use crate::{expect_caching, patient, refusal};

fn connect(server: &Server) -> redis::Connection {
    redis::Client::open(server.url()).unwrap().get_connection().unwrap()
}

/// Starts a process, whose warning must have `words`, and expects it to cache once `mend` has run.
async fn starts_with_warning(url: String, words: &str, mend: impl FnOnce()) {
    let logs = Logs::capture(tracing::Level::WARN);
    let process = start(patient(url)).await;
    assert!(logs.count(words) > 0 && logs.count("misconfigured") == 0, "{}", logs.text());
    mend();
    expect_caching(&process).await;
}

#[tokio::test]
async fn a_full_or_busy_server_is_a_warning() {
    for login in ["//", "//app:hunter2@"] {
        let server = Server::with_config("lua-time-limit 1\nuser app on >hunter2 ~* &* +@all", &[]);
        let (url, mut admin) = (server.url().replace("//", login) + "/1", connect(&server));
        let mut set_limit = |most: u32| {
            redis::cmd("CONFIG").arg(&["SET", "maxclients"]).arg(most).exec(&mut admin).unwrap();
        };
        set_limit(1);
        starts_with_warning(url.clone(), "max number of clients", || set_limit(100)).await;

        let endless = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
        admin.send_packed_command(&endless).unwrap();
        until(async || server.try_run::<()>(&["GET", "a"]).is_err()).await;
        starts_with_warning(url, "BUSY", || server.run("SCRIPT KILL")).await;
    }
}

#[tokio::test]
async fn a_server_that_is_loading_or_over_its_quota_is_a_warning() {
    let server = Server::start();
    let host = Host::before(server.port);
    for (command, error) in [
        ("GET", "LOADING Redis is loading the dataset in memory"),
        ("EVAL", "BUSY Redis is busy running a script"),
        ("*", "ERR max daily request limit exceeded"),
    ] {
        host.refuse(command, error);
        starts_with_warning(host.url(), error, || host.stop_refusing()).await;
    }
}

#[tokio::test]
async fn room_for_only_the_common_connections_is_enough() {
    let server = Server::start();
    let process = start(patient(server.url()).mode(seawall::Mode::Redis)).await;
    let mut admin = connect(&server);
    redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec(&mut admin).unwrap();
    process.run(cache().put(&1, Some("x".repeat(1 << 20)))).await.unwrap();
    assert!(process.run(cache().peek(&1)).await.is_some());
    process.run(cache().clear()).await.unwrap();
}

#[tokio::test]
async fn a_mistake_that_will_never_heal_fails_with_its_fix() {
    for command in ["EVAL", "EVALSHA"] {
        let server = Server::with_config(&format!("rename-command {command} \"\""), &[]);
        let message = refusal(patient(server.url())).await;
        assert!(message.contains("must allow Lua scripts"), "{message}");
    }
    // Protected mode refuses only other hosts, so the stand-in gives its words.
    let server = Server::start();
    let host = Host::before(server.port);
    host.refuse("*", "DENIED Redis is running in protected mode because protected mode is enabled");
    assert!(refusal(patient(host.url())).await.contains("give it a password"));

    let web_server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", web_server.local_addr().unwrap());
    let answered = std::thread::spawn(move || {
        let (mut client, _) = web_server.accept().unwrap();
        client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        client
    });
    assert!(refusal(patient(url)).await.contains("check the URL's port"));
    answered.join().unwrap();
}

#[tokio::test]
async fn a_mistake_that_shows_later_is_logged_with_its_cause() {
    let mut server = Server::with_config("requirepass hunter2", &[]);
    server.kill();
    let logs = Logs::capture(tracing::Level::WARN);
    let _process = start(patient(server.url().replace("//", "//:hunter2-typo@"))).await;
    assert_eq!(logs.count("can't be reached"), 1);
    server.restart();
    until(async || logs.count("refused the user name or the password") > 0).await;
    assert_eq!(logs.count("hunter2"), 0);
}

#[tokio::test]
async fn a_refused_subscription_is_a_warning_and_a_count_and_is_retried_ever_more_rarely() {
    let server = Server::with_config("rename-command SUBSCRIBE \"\"", &[]);
    let (proxy, logs) = (Proxy::to(server.port), Logs::capture(tracing::Level::WARN));
    let process = start(patient(proxy.url())).await;
    assert!(logs.text().contains("notices can't be heard") && logs.count("unknown command") == 1);
    expect_caching(&process).await;
    tokio::time::pause();
    let began = tokio::time::Instant::now();
    while process.enter(|| cache().stats()).subscription_failures < 8 {
        tokio::time::advance(crate::support::ms(50)).await;
        std::thread::sleep(crate::support::ms(1));
    }
    assert!(
        began.elapsed().as_secs() >= 10 && proxy.connections() <= 8 + 4,
        "{}",
        proxy.connections()
    );
}

#[tokio::test]
async fn sentinels_that_refuse_a_subscription_are_polled() {
    let master = Server::start();
    let config = format!("sentinel monitor main 127.0.0.1 {} 1", master.port);
    let sentinel = Server::with_config(&config, &["--sentinel"]);
    let (host, logs) = (Host::before(sentinel.port), Logs::capture(tracing::Level::WARN));
    host.refuse("SUBSCRIBE", "NOPERM this user has no permissions to access that channel");
    let process = start(patient(host.url().replace("redis", "redis+sentinel") + "/main")).await;
    until(async || logs.count("sentinels won't announce failovers") == 1).await;
    let polls = || sentinel.count("total_commands_processed");
    let before = polls();
    until(async || {
        tokio::time::sleep(crate::support::secs(1)).await;
        polls() > before + 6
    })
    .await;
    assert_eq!(
        (process.enter(|| cache().stats()).subscription_failures, host.connections()),
        (1, 2)
    );
    expect_caching(&process).await;
}
