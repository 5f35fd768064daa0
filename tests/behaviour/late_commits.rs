//! Writes whose commit Seawall doesn't see: inside a transaction that isn't wrapped, or cut off.

use std::collections::HashMap;
use std::convert::Infallible;

use futures_util::FutureExt;
use seawall::{Mode, cached, depends_on, invalidates, transaction};
use tokio::time::sleep;
use tracing::Level;

use crate::support::{
    Db, Logs, Row, begin, ms, row, secs, start, until, with_late_notices, with_outages,
};
use crate::world::World;

suite! { everywhere:
    a_row_that_is_rolled_back_reaches_no_other_caller,
    an_old_row_ends_within_a_second_of_the_commit,
    other_reads_through_a_connection_go_on_caching,
    repeats_spare_a_value_that_was_put_since,
    a_write_that_was_cut_off_is_repeated_or_sent_at_shutdown,
    an_insert_that_was_cut_off_ends_the_absences,
    a_transaction_takes_no_hit_but_a_value_that_was_put,
    the_result_can_name_tags,
}

suite! { shared:
    a_repeat_that_is_queued_holds_in_its_own_process,
    a_filter_whose_removal_is_queued_rejects_nothing,
    nothing_lasting_is_built_on_an_absence_that_has_ended,
}

/// Its writes are its own until it commits.
struct DbConn {
    db: Db,
    written: HashMap<u64, String>,
}

impl DbConn {
    fn to(db: &Db) -> Self {
        Self { db: db.clone(), written: HashMap::new() }
    }

    async fn read(&self, id: u64) -> Row {
        let committed = self.db.read(id).await?;
        Ok(self.written.get(&id).cloned().or(committed))
    }

    fn commit(self) {
        self.written.iter().for_each(|(id, text)| self.db.set(*id, text));
    }
}

#[cached(name = "balance", ttl = "1h", tags = [format!("account:{id}")], bloom(capacity = 200), skip(conn), handle = cache)]
async fn get(conn: &mut DbConn, id: u64) -> Row {
    conn.read(id).await
}

#[cached(ttl = "1h", skip(conn))]
async fn derived(conn: &mut DbConn, id: u64) -> Row {
    get(conn, id).await
}

#[cached(ttl = "1h", skip(conn))]
async fn late_tagged(conn: &mut DbConn, id: u64) -> Row {
    depends_on(format!("account:{id}")).await;
    conn.read(id).await
}

#[cached(strategy = "logical_expire", ttl = "1h", skip(db))]
async fn in_background(db: &Db, id: u64) -> Row {
    get(&mut DbConn::to(db), id).await
}

#[invalidates(cache, key = id)]
async fn by_key(conn: &mut DbConn, id: u64) {
    conn.written.insert(id, "new".into());
}

#[invalidates(tags = [format!("account:{id}")])]
async fn by_tag(conn: &mut DbConn, id: u64) {
    conn.written.insert(id, "new".into());
}

#[invalidates(cache, all)]
async fn by_all(conn: &mut DbConn, id: u64) {
    conn.written.insert(id, "new".into());
}

/// Each id is invalidated in its own way.
async fn write(conn: &mut DbConn, id: u64) {
    match id {
        1 => by_key(conn, id).await,
        2 => by_tag(conn, id).await,
        _ => by_all(conn, id).await,
    }
}

/// Every function that the write of this id reaches.
async fn read_all(conn: &mut DbConn, id: u64) -> Vec<Row> {
    let mut rows = vec![derived(conn, id).await, get(conn, id).await];
    if id == 2 {
        rows.push(late_tagged(conn, id).await);
    }
    rows
}

fn are_all(rows: &[Row], text: &str) -> bool {
    rows.iter().all(|it| *it == row(text))
}

async fn a_row_that_is_rolled_back_reaches_no_other_caller(world: &World, db: &Db) {
    let (peer, logs, other) = (world.peer().await, Logs::capture(Level::WARN), &mut DbConn::to(db));
    for id in 1..=3 {
        let mut conn = DbConn::to(db);
        write(&mut conn, id).await;
        for _ in 0..2 {
            assert!(are_all(&read_all(&mut conn, id).await, "new"), "{id}");
            assert!(are_all(&peer.run(read_all(other, id)).await, "old"), "{id}");
            assert!(are_all(&read_all(other, id).await, "old"), "{id}");
        }
    }
    assert_eq!(logs.count("wrap it in `seawall::transaction`"), 1);
}

async fn an_old_row_ends_within_a_second_of_the_commit(world: &World, db: &Db) {
    let (peer, other) = (world.peer().await, &mut DbConn::to(db));
    let reader = world.is_shared.then_some(&peer);
    let mut read = async |id| {
        let all = async { [read_all(other, id).await, vec![in_background(db, id).await]].concat() };
        match reader {
            Some(peer) => peer.run(all).await,
            None => all.await,
        }
    };
    let lengths: &[_] =
        if world.is_paused { &[(0, 1), (9_990, 1), (29_000, 4)] } else { &[(0, 0)] };
    for (id, &(open_for, heals_in)) in (1..=3).flat_map(|id| lengths.iter().map(move |it| (id, it)))
    {
        let mut conn = DbConn::to(db);
        write(&mut conn, id).await;
        sleep(ms(open_for)).await;
        assert!(are_all(&read(id).await, "old"));
        conn.commit();
        if world.is_paused {
            sleep(secs(heals_in)).await;
            assert!(are_all(&read(id).await, "new"), "{id} {open_for}");
            sleep(secs(60)).await;
            db.set(id, "old");
        } else {
            until(async || are_all(&read(id).await, "new")).await;
        }
    }
}

async fn other_reads_through_a_connection_go_on_caching(world: &World, db: &Db) {
    let conn = &mut DbConn::to(db);
    by_key(conn, 1).await;
    transaction(by_key(conn, 2)).await;
    for id in [2, 3, 2, 3] {
        get(conn, id).await.unwrap();
    }
    assert_eq!(db.queries(), 2);
    if world.is_paused {
        sleep(secs(12)).await;
        get(conn, 1).await.unwrap();
        get(conn, 1).await.unwrap();
        assert_eq!(db.queries(), 3);
    }
}

async fn repeats_spare_a_value_that_was_put_since(world: &World, db: &Db) {
    let conn = &mut DbConn::to(db);
    for id in 1..=3 {
        write(conn, id).await;
    }
    for id in 1..=3 {
        cache().put(&id, Some("put".into())).await.unwrap();
    }
    sleep(if world.is_paused { secs(60) } else { ms(900) }).await;
    for id in 1..=3 {
        assert_eq!(get(conn, id).await, row("put"), "{id}");
    }
}

async fn cut_off<T: Send + 'static>(write: impl Future<Output = T> + Send + 'static) {
    let write = begin(write).await;
    write.abort();
    assert!(write.await.is_err());
    until(async || cache().stats().pending_invalidations == 0).await;
}

async fn a_write_that_was_cut_off_is_repeated_or_sent_at_shutdown(world: &World, db: &Db) {
    #[invalidates(cache, keys = [1, 2, 3])]
    async fn save() {
        std::future::pending::<()>().await;
    }
    let conn = &mut DbConn::to(db);
    cut_off(save()).await;
    // Each commit lands after the last repeat, and a reader has cached the old row by then.
    let commits: &[_] = if world.is_paused { &[(1, 6, 29), (2, 0, 310)] } else { &[] };
    for &(id, after, heals_in) in commits {
        sleep(secs(after)).await;
        get(conn, id).await.unwrap();
        db.set(id, "new");
        sleep(secs(heals_in)).await;
        assert_eq!(get(conn, id).await, row("new"));
    }
    if world.is_paused {
        cut_off(save()).await;
        sleep(secs(6)).await;
    }
    get(conn, 3).await.unwrap();
    db.set(3, "new");
    let began = tokio::time::Instant::now();
    seawall::shutdown().await.unwrap();
    assert!(began.elapsed() < secs(20));
    assert_eq!(get(conn, 3).await, row("new"));
}

#[invalidates(cache, key_from = |id| *id)]
async fn create() -> u64 {
    std::future::pending().await
}

async fn an_insert_that_was_cut_off_ends_the_absences(world: &World, db: &Db) {
    let (peer, conn) = (world.peer().await, &mut DbConn::to(db));
    let keys = || futures_util::stream::iter([1, 500].map(Ok::<_, Infallible>));
    cache().rebuild_bloom(keys).await.unwrap();
    for id in [1, 500, 501] {
        get(conn, id).await.unwrap();
        peer.run(derived(conn, id)).await.unwrap();
    }
    db.set(1, "unannounced");
    [500, 501].into_iter().for_each(|id| db.set(id, "new"));
    cut_off(create()).await;
    for id in [500, 501] {
        assert_eq!(get(conn, id).await, row("new"));
        until(async || !world.is_shared || peer.run(derived(conn, id)).await == row("new")).await;
    }
    assert_eq!(get(conn, 1).await, row("old"), "values stay");
}

async fn a_transaction_takes_no_hit_but_a_value_that_was_put(_: &World, db: &Db) {
    let conn = &mut DbConn::to(db);
    get(conn, 1).await.unwrap();
    for id in [2, 3, 4] {
        cache().put(&id, Some("put".into())).await.unwrap();
    }
    transaction(async {
        conn.written.insert(1, "new".into());
        assert_eq!(get(conn, 1).await, row("new"));
        assert_eq!(cache().peek(&1).await, None);
        by_key(conn, 2).await;
        by_tag(conn, 3).await;
        assert_eq!([get(conn, 2).await, get(conn, 3).await], [row("new"), row("new")]);
        assert_eq!(get(conn, 4).await, row("put"));
    })
    .await;
}

async fn the_result_can_name_tags(_: &World, db: &Db) {
    fn tags_of(ids: &[u64]) -> Vec<String> {
        ids.iter().map(|id| format!("account:{id}")).collect()
    }
    #[invalidates(tags_from = |id| [format!("account:{id}"), id])]
    async fn one(result: Result<u64, ()>) -> Result<u64, ()> {
        result
    }
    #[invalidates(cache, key_from = |ids| ids[0], tags_from = |ids| tags_of(&ids[1..]))]
    async fn many() -> Vec<u64> {
        vec![2, 3, 4]
    }
    let conn = &mut DbConn::to(db);
    for id in 1..=5 {
        get(conn, id).await.unwrap();
        db.set(id, "new");
    }
    assert_eq!((one(Ok(1)).await, one(Err(())).await), (Ok(1), Err(())));
    many().await;
    for id in 1..=5 {
        assert_eq!(get(conn, id).await, row(if id < 5 { "new" } else { "old" }));
    }
}

async fn a_repeat_that_is_queued_holds_in_its_own_process(world: &World, db: &Db) {
    let (config, cut) = with_outages(world.config().mode(Mode::Redis));
    let (writer, mut conn) = (start(config).await, DbConn::to(db));
    writer.run(by_key(&mut conn, 1)).await;
    assert_eq!(get(&mut DbConn::to(db), 1).await, row("old"));
    cut.send(true).unwrap();
    conn.commit();
    until(async || writer.enter(|| cache().stats()).pending_invalidations > 0).await;
    cut.send(false).unwrap();
    assert_eq!(writer.run(cache().peek(&1)).await, None);
}

async fn a_filter_whose_removal_is_queued_rejects_nothing(world: &World, db: &Db) {
    let (config, cut) = with_outages(world.config().mode(Mode::Redis));
    let writer = start(config).await;
    cache().rebuild_bloom(|| futures_util::stream::iter([Ok::<_, Infallible>(1)])).await.unwrap();
    db.set(500, "new");
    cut.send(true).unwrap();
    assert_eq!(writer.enter(|| create().now_or_never()), None);
    cut.send(false).unwrap();
    assert_eq!(writer.run(get(&mut DbConn::to(db), 500)).await, row("new"));
}

async fn nothing_lasting_is_built_on_an_absence_that_has_ended(world: &World, db: &Db) {
    let (config, hold) = with_late_notices(world.config().mode(Mode::Redis), ms(0));
    let (deaf, reader) = (start(config).await, world.peer_without_copies().await);
    let conn = &mut DbConn::to(db);
    assert_eq!(deaf.run(derived(conn, 500)).await, Ok(None));
    hold.send(true).unwrap();
    db.set(500, "new");
    cut_off(create()).await;
    // This makes the cache's token anew, which is then older than the deaf process's next read.
    reader.run(derived(conn, 1)).await.unwrap();
    sleep(ms(20)).await;
    deaf.run(derived(conn, 500)).await.unwrap();
    assert_eq!(reader.run(derived(conn, 500)).await, row("new"));
}
