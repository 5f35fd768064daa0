//! A released build beside today's, on one Redis. Run it with `scripts/check-compatibility`.

/// Runs each scenario in both directions and both modes.
macro_rules! in_every_pairing {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use crate::pair::{Direction::*, Pair};

            #[test]
            fn old_to_new_tiered() {
                super::$scenario(Pair::start(OldToNew, "tiered"));
            }

            #[test]
            fn new_to_old_tiered() {
                super::$scenario(Pair::start(NewToOld, "tiered"));
            }

            #[test]
            fn old_to_new_redis() {
                super::$scenario(Pair::start(OldToNew, "redis"));
            }

            #[test]
            fn new_to_old_redis() {
                super::$scenario(Pair::start(NewToOld, "redis"));
            }
        }
    )*};
}

mod bloom;
mod derived;
mod entries;
mod fences;
mod invalidations;
mod leases;
mod pair;
