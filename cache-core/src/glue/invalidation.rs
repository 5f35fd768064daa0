//! The guard behind `#[invalidates]`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::api::cache::Cache;
use crate::call::context;
use crate::call::shape::{Carrier, Shape};
use crate::call::transaction::Transaction;
use crate::call::write::{self, KeyAction};
use crate::key::AsKey;
use crate::process::{Process, Write};
use crate::scope::{Action, Target};

/// Made before the body runs. If it is dropped, the body panicked or its caller left.
pub struct Invalidation {
    write: Write,
    key_action: KeyAction,
    /// Kept from the start, since a future is dropped outside its context.
    transaction: Option<Arc<Transaction>>,
}

impl Invalidation {
    pub fn new(function: &str, soft: bool, again_after: Option<Duration>) -> Self {
        let key_action = if soft { Action::Expire } else { Action::Remove };
        let transaction = context::transaction().inspect(|it| it.begin_writing());
        Self { write: Write::new(Process::current(function), again_after), key_action, transaction }
    }

    pub fn key<K, V, How>(&mut self, cache: &Cache<K, V>, key: &(impl AsKey<K, How> + ?Sized)) {
        let engine = cache.function.definition.engine();
        // A key that fails to serialize was never cached.
        self.write.targets.extend(write::target(&engine, key, self.key_action).ok());
    }

    pub fn all<K, V>(&mut self, cache: &Cache<K, V>) {
        let scope = &cache.function.definition.engine().scope;
        self.write.targets.push(Target::new(scope, Action::Clear));
    }

    pub fn tag(&mut self, tag: &dyn Display) {
        self.write.targets.push(self.write.process.tag_target(&tag.to_string()));
    }

    /// Gives `key_from` its parameter's type.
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
        self.leave_to_transaction();
        let held = match shape.split(output).map_err(carrier.pack) {
            Ok(value) => Ok(value),
            Err(Ok(held)) => Err(held),
            Err(Err(error)) => {
                self.write.defer();
                return Err(shape.join(Err(error)));
            }
        };
        Ok(async move {
            Box::pin(self.send()).await;
            shape.join(held.map_err(carrier.unpack))
        })
    }

    async fn send(mut self) {
        self.write.send().await;
    }

    fn leave_to_transaction(&mut self) {
        if let Some(transaction) = self.transaction.take() {
            transaction.hold(&mut self.write);
        }
    }
}

impl Drop for Invalidation {
    fn drop(&mut self) {
        self.write.expect_late_commit();
        self.leave_to_transaction();
    }
}
