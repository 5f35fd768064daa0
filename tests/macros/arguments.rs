//! What the function takes.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use seawall::testing::isolate;
use seawall::{cached, invalidates};

use crate::{ran, runs, send};

#[tokio::test]
async fn borrowed_arguments_are_keys_and_are_copied_for_the_background() {
    #[cached(
        name = "arguments.sum",
        strategy = "refresh_ahead",
        ttl = "1h",
        handle = cache,
        tags = [format!("{text}:{}", maybe.unwrap_or("-")), list.len()],
        valid_if = path.is_relative(),
    )]
    async fn sum(text: &str, list: &[u8], maybe: Option<&str>, path: &Path) -> Option<usize> {
        ran(Some(text.len() + list.len() + maybe.map_or(0, str::len) + path.as_os_str().len()))
    }
    let _guard = isolate();
    let (text, path) = (String::from("ab"), Path::new("p"));
    for _ in 0..2 {
        assert_eq!(send(sum(&text, &[1], Some(&text), path)).await, Some(6));
        assert_eq!(sum(&text, &[1], None, Path::new("/")).await, None);
    }
    let borrowed = ("ab", &[1u8][..], Some("ab"), path);
    let owned = (text.clone(), vec![1], Some(text.clone()), path.to_path_buf());
    assert_eq!(
        (cache().peek(&borrowed).await, cache().peek(&owned).await),
        (Some(Some(6)), Some(Some(6)))
    );
    cache().put(&borrowed, Some(0)).await.unwrap();
    seawall::invalidate_tag("ab:ab").await.unwrap();
    assert_eq!((cache().peek(&owned).await, runs()), (None, 1));
}

#[tokio::test]
async fn arguments_are_not_copied_on_a_fresh_hit() {
    #[derive(Hash, serde::Serialize)]
    struct Counted;

    impl Clone for Counted {
        fn clone(&self) -> Self {
            ran(Self)
        }
    }

    #[cached(strategy = "logical_expire", ttl = "1h")]
    async fn get(_argument: &Counted) {}

    let _guard = isolate();
    for _ in 0..3 {
        get(&Counted).await;
    }
    assert_eq!(runs(), 1);
}

#[tokio::test]
async fn patterns_and_any_names_work() {
    struct State<T>(T);

    #[cached(ttl = "1h", skip(base), valid_if = *high > 0)]
    async fn patterns(
        State(base): State<u8>,
        (mut low, high): (u8, u8),
        &last: &u8,
        _: u8,
    ) -> Option<u8> {
        low += 1;
        ran(Some(base + low + high + last))
    }
    #[cached(strategy = "logical_expire", ttl = "1h")]
    async fn names(shape: u8, miss: u8, task: u8, value: u8, output: u8, r#type: u8, u8: u8) -> u8 {
        ran(shape + miss + task + value + output + r#type + u8)
    }
    #[cached(name = "arguments.keyed", ttl = "1h", key = (name, *right), key_type = (String, u8), handle = cache)]
    async fn keyed(name: String, (left, right): (u8, u8)) -> String {
        ran(name + &(left + right).to_string())
    }
    #[invalidates(cache, key = (name, 2))]
    async fn forget(name: String) -> String {
        name
    }
    let _guard = isolate();
    for left in 0..2 {
        assert_eq!(patterns(State(left), (1, 2), &3, 0).await, Some(7));
        assert_eq!(names(1, 1, 1, 1, 1, 1, 1).await, 7);
        assert_eq!(keyed("a".into(), (left, 2)).await, "a2");
    }
    assert_eq!((runs(), patterns(State(0), (1, 0), &3, 0).await), (3, None));
    assert_eq!((forget("a".into()).await, cache().peek(&("a", 2)).await), ("a".to_owned(), None));
}

struct Noisy(&'static str, Rc<RefCell<Vec<&'static str>>>);

impl Drop for Noisy {
    fn drop(&mut self) {
        self.1.borrow_mut().push(self.0);
    }
}

macro_rules! dropping {
    ($(#[$attribute:meta])? $name:ident) => {
        impl Noisy {
            $(#[$attribute])?
            async fn $name(self, _unused: Noisy, _: Noisy, (used, _): (Noisy, Noisy)) {
                let _local = Noisy("local", Rc::clone(&used.1));
                tokio::task::yield_now().await;
            }
        }
    };
}

dropping!(bare);
dropping!(
    #[cached(ttl = "1h", key = 1)]
    with_cached
);
dropping!(
    #[invalidates(tags = [1])]
    with_invalidates
);

#[tokio::test]
async fn arguments_are_dropped_in_the_same_order() {
    macro_rules! order {
        ($name:ident) => {{
            let log = Rc::default();
            let noisy = |name| Noisy(name, Rc::clone(&log));
            noisy("self").$name(noisy("a"), noisy("b"), (noisy("c"), noisy("d"))).await;
            log.take()
        }};
    }
    let _guard = isolate();
    assert_eq!(order!(bare), ["local", "c", "d", "b", "a", "self"]);
    assert_eq!(order!(with_cached), order!(bare));
    assert_eq!(order!(with_invalidates), order!(bare));
}

#[tokio::test]
async fn a_tests_init_registers_its_task_locals() {
    tokio::task_local!(static TENANT: u8);

    #[cached(ttl = "1h")]
    async fn tenant() -> u8 {
        TENANT.get()
    }
    let _guard = isolate();
    seawall::init(seawall::Config::new().task_local(&TENANT)).await.unwrap();
    assert_eq!([TENANT.scope(1, tenant()).await, TENANT.scope(2, tenant()).await], [1, 2]);
}
