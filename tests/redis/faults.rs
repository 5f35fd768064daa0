//! Guarantees 6 and 7: Redis breaks under steady load, rows are written meanwhile, and it is mended.

use test_servers::{Proxy, Server};

use crate::traffic::Traffic;

async fn survives(harm: impl FnOnce(&mut Server, &Proxy), mend: impl FnOnce(&mut Server, &Proxy)) {
    let mut server = Server::start();
    let proxy = Proxy::to(server.port);
    let mut traffic = Traffic::start(proxy.url()).await;
    harm(&mut server, &proxy);
    traffic.flow().await;
    traffic.write("new").await;
    traffic.flow().await;
    mend(&mut server, &proxy);
    traffic.expect_recovery("new").await;
    traffic.write("newer").await;
    traffic.expect_recovery("newer").await;
}

#[tokio::test]
async fn killed() {
    survives(|server, _| server.kill(), |server, _| server.restart()).await;
}

#[tokio::test]
async fn killed_and_back_with_its_old_entries() {
    let save_and_kill = |server: &mut Server, _: &Proxy| {
        server.run("SAVE");
        server.kill();
    };
    survives(save_and_kill, |server, _| server.restart()).await;
}

#[tokio::test]
async fn frozen() {
    survives(|server, _| server.freeze(), |server, _| server.thaw()).await;
}

#[tokio::test]
async fn restarted_empty() {
    survives(|server, _| server.restart(), |_, _| {}).await;
}

#[tokio::test]
async fn flushed() {
    survives(|server, _| server.run("FLUSHALL"), |_, _| {}).await;
}

#[tokio::test]
async fn out_of_memory() {
    survives(
        |server, _| server.run("CONFIG SET maxmemory 1"),
        |server, _| server.run("CONFIG SET maxmemory 0"),
    )
    .await;
}

#[tokio::test]
async fn made_a_replica() {
    let silent_master = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent_master.local_addr().unwrap().port();
    survives(
        |server, _| server.run(&format!("REPLICAOF 127.0.0.1 {port}")),
        |server, _| server.run("REPLICAOF NO ONE"),
    )
    .await;
}

#[tokio::test]
async fn stripped_of_its_scripts() {
    survives(|server, _| server.run("SCRIPT FLUSH"), |server, _| server.run("SCRIPT FLUSH")).await;
}

#[tokio::test]
async fn cut_off_silently() {
    survives(|_, proxy| proxy.cut(), |_, proxy| proxy.mend()).await;
}
