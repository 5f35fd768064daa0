//! Turns functions that take a `World` into tests.

/// Makes each function a test in each of these modes.
macro_rules! suite {
    ($modes:tt: $($test:ident,)*) => {$(
        mod $test {
            suite!(@each $test $modes);
        }
    )*};
    (@each $test:ident [$($name:ident $mode:ident),*]) => {$(
        #[tokio::test]
        async fn $name() {
            super::$test(super::World::new(seawall::Mode::$mode).await).await;
        }
    )*};
}

macro_rules! everywhere {
    ($($test:ident,)*) => { suite!([memory Memory, redis Redis, tiered Tiered]: $($test,)*); };
}

macro_rules! with_redis {
    ($($test:ident,)*) => { suite!([redis Redis, tiered Tiered]: $($test,)*); };
}

/// For what no backend has a part in.
macro_rules! once {
    ($($test:ident,)*) => { suite!([tiered Tiered]: $($test,)*); };
}
