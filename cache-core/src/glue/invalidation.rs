//! The guard behind `#[invalidates]`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::api::cache::Cache;
use crate::context;
use crate::drive::shape::{Carrier, Shape};
use crate::drive::write::{self, KeyAction};
use crate::invalidate::{InvalidationGuard, Repeats, Transaction};
use crate::key::AsKey;
use crate::process::Process;
use crate::scope::{Action, Target};

/// Made before the body runs. If it is dropped, the body panicked or its caller left.
pub struct Invalidation {
    process: Arc<Process>,
    guard: InvalidationGuard,
    key_action: KeyAction,
    /// What stands in for the keys that only the result could have named.
    if_cut_off: Option<Target>,
    /// The function, until it has a result for `tags_from`.
    lacks_tags: Option<&'static str>,
    /// Kept from the start, since a future is dropped outside its context.
    transaction: Option<Arc<Transaction>>,
}

impl Invalidation {
    pub fn new(
        function: &str,
        soft: bool,
        again_after: Option<Duration>,
        has_connection: bool,
    ) -> Self {
        let key_action = if soft { Action::Expire } else { Action::Remove };
        let process = Process::current(function);
        let transaction = context::transaction();
        let may_be_uncommitted = has_connection && transaction.is_none();
        if may_be_uncommitted {
            process.explain_holds(function);
        }
        let mut guard = InvalidationGuard::new(&process.outbox, Vec::new());
        guard.repeats = Repeats { again_after, may_be_uncommitted, was_cut_off: false };
        Self { process, guard, key_action, if_cut_off: None, lacks_tags: None, transaction }
    }

    fn add(&mut self, target: Target) {
        if let Some(transaction) = &self.transaction {
            transaction.begin_writing(&target);
        }
        self.guard.add(target);
    }

    pub fn key<K, V, How>(&mut self, cache: &Cache<K, V>, key: &(impl AsKey<K, How> + ?Sized)) {
        // A key that fails to serialize was never cached.
        if let Ok(target) = write::target(&cache.function.definition.engine(), key, self.key_action)
        {
            self.add(target);
        }
    }

    pub fn all<K, V>(&mut self, cache: &Cache<K, V>) {
        self.add(Target::new(&cache.function.definition.engine().scope, Action::Clear));
    }

    /// For `key_from`. If the write is cut off, any key that is absent may exist now.
    pub fn expect_new_key<K, V>(&mut self, cache: &Cache<K, V>) {
        let scope = &cache.function.definition.engine().scope;
        self.guard.expect_any_in(scope);
        self.if_cut_off = Some(Target::new(scope, Action::ClearAbsences));
    }

    pub fn expect_tags(&mut self, function: &'static str) {
        self.guard.expect_any_in(&self.process.tag_scope);
        self.lacks_tags = Some(function);
    }

    pub fn tag(&mut self, tag: &dyn Display) {
        self.add(self.process.tag_target(&tag.to_string()));
    }

    pub fn tags(&mut self, tags: impl Tags) {
        tags.visit(|tag| self.tag(tag));
    }

    /// Gives `key_from` and `tags_from` their parameter's type.
    pub fn with_value<S: Shape>(
        &mut self,
        shape: S,
        output: S::Output,
        add_key: impl FnOnce(&mut Self, &S::Value),
    ) -> S::Output {
        let result = shape.split(output);
        if let Ok(value) = &result {
            add_key(self, value);
        }
        shape.join(result)
    }

    /// A future that invalidates and then gives `output`. An error that is not `Send` can't be
    /// held meanwhile, so it comes straight back, and the backend is told in the background.
    pub fn finish<S: Shape, Held>(
        mut self,
        shape: S,
        output: S::Output,
        carrier: Carrier<S::Error, Held>,
    ) -> Result<impl Future<Output = S::Output>, S::Output> {
        self.if_cut_off = None;
        self.lacks_tags = None;
        self.leave_to_transaction();
        let held = match shape.split(output).map_err(carrier.pack) {
            Ok(value) => Ok(value),
            Err(Ok(held)) => Err(held),
            Err(Err(error)) => {
                drop(self.guard.take());
                return Err(shape.join(Err(error)));
            }
        };
        Ok(async move {
            Box::pin(self.send()).await;
            shape.join(held.map_err(carrier.unpack))
        })
    }

    async fn send(mut self) {
        self.guard.take().send_or_log().await;
    }

    fn leave_to_transaction(&mut self) {
        if let Some(transaction) = self.transaction.take() {
            transaction.keep(&mut self.guard);
        }
    }
}

impl Drop for Invalidation {
    fn drop(&mut self) {
        if let Some(function) = self.lacks_tags {
            tracing::warn!(
                function,
                "a write was cancelled or has panicked, so the tags of `tags_from` are unknown and not \
                 invalidated; spawn such a write, or give it `tags` too"
            );
        }
        self.guard.repeats.was_cut_off = true;
        self.guard.targets.extend(self.if_cut_off.take());
        self.leave_to_transaction();
    }
}

#[diagnostic::on_unimplemented(
    message = "`tags_from` gives a list of tags, and `{Self}` is none",
    label = "put them in an array or a `Vec`, as in `tags_from = |row| [format!(\"forum:{{}}\", row.forum)]`"
)]
pub trait Tags {
    fn visit(self, each: impl FnMut(&dyn Display));
}

#[diagnostic::do_not_recommend]
impl<I: IntoIterator<Item: Display>> Tags for I {
    fn visit(self, mut each: impl FnMut(&dyn Display)) {
        self.into_iter().for_each(|tag| each(&tag));
    }
}
