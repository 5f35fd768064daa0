//! Starts the real program, and uses it as a reader of the README would.

mod program;

#[cfg(feature = "mysql")]
use test_servers::MySql as Server;
#[cfg(not(feature = "mysql"))]
use test_servers::Postgres as Server;
use test_servers::free_port;

use crate::program::{Answer, DASHBOARD, Program, command};

const README: &str = include_str!("../../README.md");
const PROJECTS: &str = "/tenants/1/projects";

#[track_caller]
fn in_readme(text: &str) -> &str {
    assert!(README.contains(text), "the README lacks {text}");
    text
}

#[track_caller]
fn is_as_in_readme(answer: Answer, status: u16, body: &str) {
    assert_eq!((answer.status, answer.body.as_str()), (status, in_readme(body)));
}

#[test]
fn the_readme_is_true() {
    let program = Program::start(command("").env_remove("DATABASE_URL"));
    let first = program.get("bo", in_readme(DASHBOARD));
    assert!(!first.is_hit);
    is_as_in_readme(first, 200, r#"{"tenant":"Acme","members":2,"projects":4,"latest":null}"#);
    let last_page = in_readme("/tenants/1/projects?after=3");
    let others = [("ann", DASHBOARD), ("ann", last_page), ("cy", "/tenants/2/projects")];
    for (user, path) in [("bo", DASHBOARD)].into_iter().chain(others) {
        assert_eq!(program.get(user, path).status, 200);
        assert!((0..3).all(|_| program.get(user, path).is_hit), "{user} {path}");
    }

    program
        .run_in_client(in_readme("DELETE FROM permissions WHERE member = 2 AND action = 'read';"));
    program.await_status("bo", DASHBOARD, 403);
    is_as_in_readme(program.get("bo", DASHBOARD), 403, "bo may not read in tenant 1");
    assert!(others.iter().all(|(user, path)| program.get(user, path).is_hit));

    let created = program.post("ann", PROJECTS, in_readme(r#"{"name":"Kite"}"#));
    is_as_in_readme(created, 201, r#"{"id":6,"name":"Kite"}"#);
    let page = r#"{"projects":[{"id":4,"name":"Catapult"},{"id":6,"name":"Kite"}],"next":null}"#;
    is_as_in_readme(program.get("ann", last_page), 200, page);
    let dashboard = r#"{"tenant":"Acme","members":2,"projects":5,"latest":"ann created Kite"}"#;
    is_as_in_readme(program.get("ann", DASHBOARD), 200, dashboard);
    assert!(program.get("cy", "/tenants/2/projects").is_hit);
}

#[test]
fn it_refuses_what_it_should() {
    let program = Program::start(&mut command(" "));
    assert_eq!(program.get("", DASHBOARD).status, 401);
    assert_eq!(program.get("cy", DASHBOARD).status, 403);
    assert_eq!(program.get("Ann", DASHBOARD).status, 403);
    assert_eq!(program.get("ann", "/tenants/9/projects").status, 403);
    assert_eq!(program.post("bo", PROJECTS, r#"{"name":"Kite"}"#).status, 403);
    for body in [r#"{"name":" "}"#, r#"{"name":"a\u0000b"}"#] {
        assert_eq!(program.post("ann", PROJECTS, body).status, 400);
    }
    assert!(program.get("ann", PROJECTS).body.ends_with(r#""name":"Magnet"}],"next":3}"#));

    // A cached absence ends with an insert, and a permission with a cascade.
    program.run_in_client("INSERT INTO members VALUES (4, 1, 'cy')");
    program.run_in_client("INSERT INTO permissions VALUES (4, 'read'), (4, 'write')");
    program.await_status("cy", DASHBOARD, 200);
    assert_eq!(program.post("cy", PROJECTS, r#"{"name":"Kite"}"#).status, 201);
    program.run_in_client("DELETE FROM members WHERE id = 4");
    assert_eq!(program.post("cy", PROJECTS, r#"{"name":"Sled"}"#).status, 403);
}

#[test]
fn two_instances_share_a_database_and_keep_its_rows() {
    let server = Server::start();
    let database = server.create_database();
    let url = server.url(&database);
    let first = Program::start(&mut command(&format!(" {url} \r\n")));
    assert_eq!(first.client, None);
    server.run(&database, "DELETE FROM permissions WHERE member = 2");
    let second = Program::start(&mut command(&url));
    assert_eq!(second.get("bo", DASHBOARD).status, 403);
    assert!(second.get("ann", DASHBOARD).body.contains(r#""projects":4"#));

    assert_eq!(first.post("ann", PROJECTS, r#"{"name":"Kite"}"#).status, 201);
    test_servers::wait_for("the other to hear", || {
        second.get("ann", DASHBOARD).body.contains("ann created Kite")
    });
}

#[test]
fn a_failure_to_start_is_one_plain_line() {
    let (scheme, variable) =
        if cfg!(feature = "mysql") { ("mysql", "MYSQLD") } else { ("postgres", "POSTGRES_BIN") };
    let nobody_there = format!("{scheme}://ann:hunter2@127.0.0.1:{}/projects", free_port());
    for (url, words) in [
        ("projects.db", format!("must look like {scheme}://").as_str()),
        (&nobody_there, "can't use DATABASE_URL"),
        ("", variable),
    ] {
        let output = command(url).env(variable, env!("CARGO_MANIFEST_DIR")).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        let line = errors.lines().last().unwrap();
        assert_eq!(output.status.code(), Some(1), "{errors}");
        assert!(line.starts_with("error: ") && line.contains(words), "{errors}");
        assert!(!errors.contains("panicked") && !errors.contains("hunter2"), "{errors}");
    }
}
