//! An entry for one value of the registered task-locals.
//!
//! An invalidation names only the key, and must reach its entries under every value. So each of them
//! is stored under a key of its own, and has the plain key as a dependency. That needs a lineage for
//! each request, around the one that the keys of a batch share.

use std::sync::Arc;

use super::request::Request;
use crate::deps::{Evidence, Flag, Lineage, Moment, Proof, Source};

impl Request<'_> {
    /// The key as an invalidation names it.
    pub(super) fn source(&self) -> Source {
        let key = self.engine.public_key(&self.key.without_partition());
        Source::new(&self.engine.scope, Some(&key))
    }

    /// The flag of the plain key, if the request has a partition.
    pub(super) fn plain_flag(&self, is_for_puts: bool) -> Option<Arc<Flag>> {
        let flags = &self.engine.process.flags;
        self.subject.has_partition().then(|| flags.flag_for(self.source(), is_for_puts))
    }

    /// The lineage that an entry in a partition starts with.
    pub(super) fn new_partition_lineage(&self, is_for_puts: bool) -> Option<Arc<Lineage>> {
        let (flag, lineage) = (self.plain_flag(is_for_puts)?, Arc::<Lineage>::default());
        let proof = if self.engine.scope.in_backend { Proof::Unneeded } else { Proof::LocalOnly };
        lineage.add(&flag, proof);
        Some(lineage)
    }

    /// Adds what the load has read, now that it has ended.
    pub(super) fn finish_partition(&self, of_load: Option<&Arc<Lineage>>, began: Moment) {
        let Some(own) = self.lineage() else { return };
        own.visit(|dependency, _| {
            if let Proof::Unneeded = dependency.proof {
                dependency.proof = Proof::AsOf(began, Evidence::None);
            }
            true
        });
        if let Some(of_load) = of_load {
            own.add_nested(of_load, true);
            own.checked_until.lower(of_load.checked_until.get());
        }
        own.finish();
    }
}
