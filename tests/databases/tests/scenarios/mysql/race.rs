//! An event is in the binlog before its commit is visible. A process that applied it then would load
//! the old row again, and keep it.

use std::pin::pin;

use database_tests::eventually;
use database_tests::mysql::run;
use futures_util::future::{Either, join, maybe_done, select};
use seawall::Mode;
use test_servers::MySql;

use super::steps::{connections, end_of_binlog};
use super::world::{NAME, World, query};

/// Holds commits between the binlog and InnoDB, where they wait for a replica that doesn't exist.
struct Gate<'a> {
    server: &'a MySql,
    switch: String,
}

impl<'a> Gate<'a> {
    fn on(server: &'a MySql) -> Self {
        let prefix = if server.is_mariadb() {
            "rpl_semi_sync_master"
        } else {
            server.run("", "INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
            "rpl_semi_sync_source"
        };
        let settings =
            format!("{prefix}_wait_point = AFTER_SYNC, GLOBAL {prefix}_timeout = 600000");
        server.run("", &format!("SET GLOBAL {settings}"));
        Self { server, switch: format!("SET GLOBAL {prefix}_enabled") }
    }

    /// Renames the first shop, and runs `work` while only the binlog shows that. The commit goes on
    /// once `work` is done or waits for a marker.
    async fn race<T>(&self, world: &World, name: &str, work: impl Future<Output = T>) -> T {
        let read = async || query(&world.outside, NAME, 1).await.unwrap();
        let (old, (file, start)) = (read().await, end_of_binlog(self.server));
        let events = format!("SHOW BINLOG EVENTS IN '{file}' FROM {start}");
        let is_logged = async || self.server.run("", &events).contains("|Xid|");
        let marker = "info LIKE 'INSERT INTO %seawall_marker%'";
        let marker_waits = async || !connections(self.server, marker).is_empty();

        self.server.run("", &format!("{} = ON", self.switch));
        let write = format!("UPDATE shops SET name = '{name}' WHERE id = 1");
        let mut work = pin!(maybe_done(work));
        let meanwhile = async {
            eventually("the commit to be logged", is_logged).await;
            let waiting = pin!(eventually("a marker", marker_waits));
            let _: Either<_, _> = select(work.as_mut(), waiting).await;
            assert_eq!(world.ask(NAME, 1).await.0, old);
            assert_eq!(read().await, old, "the commit was not held");
            self.server.run("", &format!("{} = OFF", self.switch));
            work.as_mut().await;
        };
        join(run(&world.outside, &write), meanwhile).await;
        work.take_output().unwrap()
    }
}

#[tokio::test]
async fn a_row_that_is_read_between_its_event_and_its_commit_is_not_kept() {
    let server = MySql::start();
    let gate = Gate::on(&server);
    for mode in [Mode::Memory, Mode::Redis, Mode::Tiered] {
        let world = World::on(&server, mode).await;
        // The first has no entry yet, and the second has one.
        for name in ["first", "second"] {
            gate.race(&world, name, world.db.sync()).await.unwrap();
            world.db.sync().await.unwrap();
            assert_eq!(world.ask(NAME, 1).await.0, name);
            assert_eq!(world.peer().await.ask(NAME, 1).await.0, name);
        }

        let start_and_load = async {
            let peer = world.peer().await;
            peer.ask(NAME, 1).await;
            peer
        };
        let peer = gate.race(&world, "third", start_and_load).await;
        peer.db.sync().await.unwrap();
        assert_eq!(peer.ask(NAME, 1).await.0, "third");
    }
}
