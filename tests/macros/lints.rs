//! An annotated function compiles under the lints that the bare one does, and keeps its warnings.

/// `forbid` rejects any `allow` in generated code, as well as any warning.
mod forbidden {
    #![forbid(
        unused_imports,
        unreachable_code,
        unreachable_patterns,
        non_camel_case_types,
        dead_code
    )]
    #![forbid(
        unused_variables,
        unused_mut,
        unused_braces,
        unused_parens,
        unused_labels,
        unused_assignments
    )]
    #![forbid(
        unused_qualifications,
        unused_results,
        unused_must_use,
        trivial_casts,
        non_local_definitions
    )]
    #![forbid(non_snake_case, non_upper_case_globals, elided_lifetimes_in_paths, unnameable_types)]
    #![forbid(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]
    #![forbid(clippy::type_complexity, clippy::option_option, clippy::needless_return)]
    #![deny(clippy::shadow_same, clippy::shadow_unrelated)]

    use std::collections::HashMap;

    use seawall::{Cache, cached, cached_batch, invalidates};

    #[derive(Clone)]
    pub struct Shops(pub Cache<u64, Option<u64>>);

    // A handle is `local_only` here, since the code that lists a `name` allows one of these lints.
    #[rustfmt::skip]
    impl Shops {
        #[cached(local_only, ttl = "1h", skip(self, _pool), handle = unused_handle)]
        pub async fn plain(&self, _pool: &u8, _id: u64, (a, _): (u8, u8)) -> u8 { a }

        #[cached(local_only, ttl = "1h", key = _id, key_type = u64, tags = [_id], valid_if = _id > 0, handle = cache, max_wait = "1s", fallback = |_| unreachable!())]
        pub async fn only_options_use(_id: u64) -> Option<u64> { None }

        #[cached(strategy = "refresh_ahead", ttl = "1h", key = (id, a), tags = [b], soft_timeout = "1s", fallback = |_| Err(name))]
        pub async fn copied(self, id: u64, name: String, (a, b): (u8, u8), _unused: Option<&str>) -> Result<u8, String> { Ok(0) }

        #[cached(local_only, strategy = "logical_expire", ttl = "1h", skip(self), handle = never, max_wait = "1s", fallback = |_| 0)]
        pub async fn diverging(&self, mut id: u64) -> u8 { id += 1; panic!("{id}") }

        #[cached(cache = self.0, skip(_pool))]
        pub async fn own(&self, _pool: &u8, id: u64) -> Option<u64> { Some(id) }

        #[cached_batch(Self::cache, keys = _ids, skip(self, _owned), fallback = |_| unreachable!())]
        pub async fn many(&self, _ids: &[u64], _owned: String) -> HashMap<u64, u64> { HashMap::new() }

        #[cached_batch(cache = self.0, keys = ids, skip(_owned))]
        pub async fn own_many(&self, ids: Vec<u64>, _owned: String) -> HashMap<u64, u64> { HashMap::new() }

        #[invalidates(cache = self.0, keys = [a, b], key_from = |()| 0)]
        pub async fn write(&self, (a, b): (u64, u64)) {}
    }
}

#[tokio::test]
async fn no_lint_is_allowed_or_set_off() {
    let _guard = seawall::testing::isolate();
    let cache = seawall::Cache::local().ttl(std::time::Duration::MAX).build().unwrap();
    let shops = forbidden::Shops(cache);
    assert_eq!((shops.plain(&0, 1, (2, 3)).await, shops.own(&0, 4).await), (2, Some(4)));
    assert_eq!(forbidden::Shops::only_options_use(1).await, None);
    assert_eq!(shops.clone().copied(1, String::new(), (2, 3), None).await, Ok(0));
    assert!(shops.many(&[1], String::new()).await.is_empty());
    assert!(shops.own_many(vec![1], String::new()).await.is_empty());
    shops.write((4, 5)).await;
    assert_eq!(shops.0.peek(&4).await, None);
    drop(shops.diverging(1));
}

/// An expectation that is not met is a warning, which the project's checks deny.
#[expect(dead_code)]
mod kept {
    use std::collections::HashMap;

    use seawall::{Cache, cached, cached_batch, invalidates};

    #[expect(clippy::needless_return)]
    #[cached(name = "lints.returns", ttl = "1h", handle = cache)]
    async fn returns(id: u64) -> Option<u64> {
        return Some(id);
    }

    #[expect(clippy::needless_return)]
    #[cached(strategy = "logical_expire", ttl = "1h")]
    async fn returns_in_the_background(id: u64) -> u64 {
        return id;
    }

    #[expect(clippy::needless_return)]
    #[cached(cache = cache)]
    async fn returns_with_a_cache(cache: &Cache<u64, u64>, id: u64) -> u64 {
        return id;
    }

    #[expect(clippy::needless_return, clippy::ptr_arg)]
    #[cached_batch(cache, keys = ids, skip(scale))]
    async fn returns_a_batch(ids: &[u64], scale: &Vec<u64>) -> HashMap<u64, u64> {
        return ids.iter().copied().zip(scale.iter().copied()).collect();
    }

    #[expect(clippy::needless_return, clippy::ptr_arg)]
    #[invalidates(cache, key = id)]
    async fn returns_after_a_write(id: u64, name: &String) -> usize {
        return name.len();
    }

    #[expect(clippy::ptr_arg)]
    #[cached(ttl = "1h")]
    async fn vector_in_the_key(ids: &Vec<u64>) -> usize {
        ids.len()
    }

    #[expect(clippy::ptr_arg)]
    #[cached(ttl = "1h", skip(name))]
    async fn skipped_string(name: &String) -> usize {
        name.len()
    }

    #[expect(unused_variables)]
    #[cached(ttl = "1h", skip(pool))]
    async fn unused_skipped(pool: &u8) {}

    #[expect(unused_variables)]
    #[cached(strategy = "logical_expire", ttl = "1h", skip(pool))]
    async fn unused_and_copied(pool: &u8) {}

    #[expect(unused_variables)]
    #[cached(cache = cache, skip(pool))]
    async fn unused_with_a_cache(cache: &Cache<(), ()>, pool: &u8) {}

    #[expect(clippy::unused_async)]
    #[cached(ttl = "1h")]
    async fn never_awaits() {}

    #[expect(unused_mut)]
    #[cached(ttl = "1h")]
    async fn never_changed(mut id: u64) -> u64 {
        id
    }

    #[cached(ttl = "1h")]
    async fn expected_on_the_argument(#[expect(unused_variables)] id: u64) {}
}
