//! Golden tests of stored format 4: a list of dependencies that a batch's records share.

use std::collections::HashMap;
use std::convert::Infallible;

use seawall::{Mode, cached};
use test_servers::Server;

use crate::batch_lists::list_keys;
use crate::format::{outline, plant};
use crate::format_3::ID_SIGNED;
use crate::patient;
use crate::support::start;

const LIST_ID: &str = "0478807fc9ca9c342417e6b373f5561c";

#[cached(name = "part", ttl = "1h", jitter = "0s", handle = parts)]
async fn part(id: u64) -> u64 {
    id
}

#[cached(name = "kit", ttl = "1h", jitter = "0s", handle = kits)]
async fn kit(id: u64) -> Option<u64> {
    Some(id)
}

#[tokio::test]
async fn a_batch_is_written_as_pinned() {
    let server = Server::start();
    let _process = start(patient(server.url())).await.isolate();
    let load = |ids: Vec<u64>| async move {
        for id in 0..8 {
            part(id).await;
        }
        Ok::<HashMap<_, _>, Infallible>(ids.into_iter().map(|id| (id, id)).collect())
    };
    kits().get_many_or_load(&[1, 2], load).await.unwrap();

    let key = &list_keys(&server)[0];
    let id = key.strip_prefix("cache:#list:").unwrap();
    let record = format!("sw1 - value extjson +60m +60m 0 TOKEN 0 {ID_SIGNED} list={id}\n2");
    assert_eq!((outline(&server, "cache:kit:2"), id.len()), (record, 32));
    let list = outline(&server, key);
    let words = list.strip_prefix("sw1 - value extlist +121m +121m 0 TOKEN 0 ").expect(&list);
    let listed = |address: String| {
        format!("{address}={}", server.get(&format!("cache:#dep:{{{address}}}")).unwrap())
    };
    let addresses =
        ["cache:part:".into()].into_iter().chain((0..8).map(|id| format!("cache:part:{id}")));
    assert_eq!(words, addresses.map(listed).collect::<Vec<_>>().join(" ") + "\n");
}

#[tokio::test]
async fn a_pinned_list_keeps_opening() {
    let server = Server::start();
    server.run("SET cache:#dep:{cache:part:7} 00000000000000b1");
    plant(&server, &format!("cache:#list:{LIST_ID}"), "value extlist", "0", b"cache:part:7=b1\n");
    plant(&server, "cache:kit:1", "value extjson", "0", format!("list={LIST_ID}\n99").as_bytes());

    let _process = start(patient(server.url()).mode(Mode::Redis)).await.isolate();
    assert_eq!(kit(1).await, Some(99));
    parts().invalidate(&7).await.unwrap();
    assert_eq!(kit(1).await, Some(1));
}
