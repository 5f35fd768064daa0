//! Whole programs that are set up, or deployed, without care.

use std::process::Command;

use test_servers::Server;

use crate::worker::command;

const LOADED: &str = "loading\ntrue\n";

/// Its output, and its log with any error.
fn output_of(command: &mut Command, server: &Server) -> (String, String) {
    let output = command.env("REDIS_URL", server.url()).output().unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn worker(server: &Server, job: &[&str]) -> (String, String) {
    output_of(&mut command(job, &[("SEAWALL_NAMESPACE", "app")]), server)
}

/// A server with one entry, which `may-read` hits and `revoke` removes.
fn filled() -> Server {
    let server = Server::start();
    assert_eq!([(); 2].map(|()| worker(&server, &["may-read"]).0), [LOADED, "true\n"]);
    server
}

#[test]
fn redis_needs_a_namespace_and_each_has_its_own_entries() {
    let server = filled();
    let (output, log) =
        output_of(command(&["may-read"], &[]).env_remove("SEAWALL_NAMESPACE"), &server);
    assert!(output.is_empty() && log.contains("SEAWALL_NAMESPACE: it is not set"), "{log}");
    assert!(log.contains("`cache` keeps the existing entries"), "{log}");
    let other = &mut command(&["may-read"], &[("SEAWALL_NAMESPACE", "other")]);
    assert_eq!(output_of(other, &server).0, LOADED);
}

#[test]
fn without_init_an_invalidation_is_an_error() {
    let (output, log) = worker(&filled(), &["no-init"]);
    assert!(
        output.starts_with("Err(") && output.contains("`seawall::init` has not been called"),
        "{output}"
    );
    assert!(log.contains("ERROR") && log.contains("error: the invalidation is"), "{log}");
}

#[test]
fn nothing_is_stored_before_init_and_a_late_one_sends_the_queue() {
    let server = filled();
    let (output, log) = worker(&server, &["late-init"]);
    let lines: Vec<_> = output.lines().map(|line| line.split('(').next().unwrap()).collect();
    assert_eq!(lines, ["loading", "loading", "Err", "started", "loading"], "{log}");
    assert!(!log.contains("panicked"), "{log}");
    assert_eq!(worker(&server, &["may-read"]).0, LOADED);
}

#[test]
fn a_process_that_caches_nothing_still_invalidates() {
    let (server, off) = (filled(), [("SEAWALL_NAMESPACE", "app"), ("SEAWALL_BACKEND", "off")]);
    assert_eq!(output_of(&mut command(&["may-read"], &off), &server).0, LOADED);
    assert_eq!(output_of(&mut command(&["revoke"], &off), &server).0, "Ok(())\n");
    assert_eq!(worker(&server, &["may-read"]).0, LOADED);
}

#[test]
fn functions_with_one_default_name_get_their_own_values() {
    let server = Server::start();
    for which in ["first", "second", "first"] {
        assert_eq!(worker(&server, &["twin", which]).0.trim(), which);
    }
}

#[test]
fn a_release_with_swapped_arguments_misses_the_old_entry_and_still_ends_it() {
    let next_release = |server: &Server, job| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_next_release"));
        output_of(command.arg(job).env_clear().env("SEAWALL_NAMESPACE", "app"), server).0
    };
    assert_eq!(next_release(&filled(), "may-read"), "loading\nfalse\n");

    let server = filled();
    next_release(&server, "revoke");
    assert_eq!(worker(&server, &["may-read"]).0, LOADED);
}
