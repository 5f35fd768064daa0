//! The binlog's connection is as safe as the pool's.

use database_tests::mysql::{pool, run, unhurried};
use seawall::Mode;
use seawall::mysql::{Db, Error};
use test_servers::{Certificates, MySql};

use super::steps::{READS_BINLOG, connections, kill};
use super::world::{NAME, World};

#[tokio::test]
async fn each_mode_reaches_the_binlog_and_checks_what_the_pool_does() {
    let [certificates, others] = ["localhost"; 2].map(Certificates::for_server);
    let server = MySql::with_tls(&certificates);
    let mut world = World::on(&server, Mode::Memory).await;
    for (user, required) in [("plain", "NONE"), ("secure", "SSL"), ("known", "X509")] {
        let create = format!("CREATE USER {user} IDENTIFIED BY 'word' REQUIRE {required}");
        server.run("", &format!("{create}; GRANT ALL ON *.* TO {user}"));
    }
    let database = world.database.clone();
    let follow = async |who: &str, options: &str| -> Result<Db, Error> {
        let address = who.replace('@', ":word@");
        let url = format!("mysql://{address}:{}/{database}?ssl-mode={options}", server.port);
        unhurried(pool(&url)).follow().await
    };
    let [by_ca, by_name, by_other_ca] =
        [("CA", &certificates), ("IDENTITY", &certificates), ("CA", &others)]
            .map(|(mode, authority)| format!("VERIFY_{mode}&ssl-ca={}", authority.path("ca.pem")));
    let [certificate, key] = ["client.pem", "client.key"].map(|it| certificates.path(it));
    let with_certificate = format!("{by_name}&ssl-cert={certificate}&ssl-key={key}");

    for (who, options) in [
        ("secure@127.0.0.1", "DISABLED"),
        ("secure@127.0.0.1", &by_name),
        ("secure@localhost", &by_other_ca),
        ("known@localhost", &by_name),
    ] {
        assert!(follow(who, options).await.is_err(), "{who} {options}");
    }
    // The server lets these users in only with TLS, for the binlog too.
    for (round, (who, options)) in [
        ("secure@127.0.0.1", "PREFERRED"),
        ("secure@127.0.0.1", "REQUIRED"),
        ("secure@127.0.0.1", &by_ca),
        ("known@localhost", &with_certificate),
        ("secure@localhost", &by_name),
        ("plain@localhost", &by_name),
    ]
    .into_iter()
    .enumerate()
    {
        world.db =
            follow(who, options).await.unwrap_or_else(|error| panic!("{who} {options}: {error}"));
        let name = round.to_string();
        world.assert_ends(NAME, &format!("UPDATE shops SET name = '{name}'"), &name).await;
    }

    // The pool keeps its connections, so only a new one meets the certificate that nobody has signed.
    certificates.self_sign(&["localhost"], false);
    server.run("", if server.is_mariadb() { "FLUSH SSL" } else { "ALTER INSTANCE RELOAD TLS" });
    let reader = format!("user = 'plain' AND {READS_BINLOG}");
    kill(&server, &reader);
    run(&world.outside, "UPDATE shops SET name = 'unheard'").await;
    for _ in 0..2 {
        assert!(world.db.sync().await.is_err());
    }
    assert!(connections(&server, &reader).is_empty());
}
