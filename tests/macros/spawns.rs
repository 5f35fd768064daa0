//! What the attribute does to a `spawn` in a body must change nothing else about it.

use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use seawall::cached;
use seawall::testing::isolate;

struct Pool;

impl Pool {
    #[allow(clippy::unused_self)]
    fn spawn(&self, job: BoxFuture<'static, u8>) -> BoxFuture<'static, u8> {
        job
    }
}

struct World(Vec<String>);

impl World {
    fn spawn(&mut self, name: String) {
        self.0.push(name);
    }
}

fn spawn(total: &mut u8) {
    *total += 1;
}

#[cached(ttl = "1m", skip(total))]
async fn anything_may_be_called_spawn(total: &mut u8) -> Vec<u8> {
    let mut world = World(Vec::new());
    world.spawn("converted".into());
    world.spawn(String::from("made"));
    world.spawn(format!("{total}"));
    spawn(total);
    spawn(total);
    let scoped = std::thread::scope(|scope| scope.spawn(|| 3).join().unwrap());
    let job = || 4;
    let threaded = std::thread::spawn(job).join().unwrap();
    let boxed = Pool.spawn(async { 5 }.boxed()).await;
    let pinned = Pool.spawn(Box::pin(async { 6 })).await;
    vec![u8::try_from(world.0.len()).unwrap(), *total, scoped, threaded, boxed, pinned]
}

#[tokio::test]
async fn other_things_that_are_called_spawn_are_left_alone() {
    let _guard = isolate();
    assert_eq!(anything_may_be_called_spawn(&mut 0).await, [3, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn a_task_may_be_local_be_aborted_or_outlive_its_load() {
    #[cached(ttl = "1m", skip(done))]
    async fn get(done: tokio::sync::oneshot::Sender<()>) -> (u8, bool) {
        let shared = Rc::new(1);
        let local = tokio::task::spawn_local(async move { *shared }).await.unwrap();
        let aborted = tokio::spawn(std::future::pending::<()>());
        aborted.abort();
        let is_cancelled = aborted.await.unwrap_err().is_cancelled();
        tokio::spawn(async move { done.send(()) });
        (local, is_cancelled)
    }
    let (_guard, (done, is_done)) = (isolate(), tokio::sync::oneshot::channel());
    assert_eq!(tokio::task::LocalSet::new().run_until(get(done)).await, (1, true));
    is_done.await.unwrap();
}
