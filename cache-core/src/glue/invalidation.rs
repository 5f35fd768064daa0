//! The guard behind `#[invalidates]`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::probe::Carrier;
use crate::api::cache::Cache;
use crate::call::shape::Shape;
use crate::call::write::{self, KeyAction};
use crate::key::AsKey;
use crate::process::Process;
use crate::scope::{Action, Target};

/// How long a commit may still be on its way after its caller has gone.
const AGAIN_AFTER_DROP: Duration = Duration::from_secs(5);

/// Made before the body runs. If it is dropped, the body panicked or its caller left.
pub struct Invalidation {
    process: Arc<Process>,
    targets: Vec<Target>,
    key_action: KeyAction,
    again_after: Option<Duration>,
}

impl Invalidation {
    pub fn new(function: &str, soft: bool, again_after: Option<Duration>) -> Self {
        let key_action = if soft { Action::Expire } else { Action::Remove };
        Self { process: Process::current(function), targets: Vec::new(), key_action, again_after }
    }

    pub fn key<K, V, How>(&mut self, cache: &Cache<K, V>, key: &(impl AsKey<K, How> + ?Sized)) {
        let engine = cache.function.definition.engine();
        // A key that can't be encoded was never cached.
        self.targets.extend(write::target(&engine, key, self.key_action).ok().flatten());
    }

    pub fn all<K, V>(&mut self, cache: &Cache<K, V>) {
        self.targets.push(Target::new(&cache.function.definition.engine().scope, Action::Clear));
    }

    pub fn tag(&mut self, tag: &dyn Display) {
        self.targets.extend(self.process.tag_target(&tag.to_string()));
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
        let held = match shape.split(output).map_err(carrier.pack) {
            Ok(value) => Ok(value),
            Err(Ok(held)) => Err(held),
            Err(Err(error)) => {
                self.defer(self.again_after);
                return Err(shape.join(Err(error)));
            }
        };
        Ok(async move {
            Box::pin(self.send()).await;
            shape.join(held.map_err(carrier.unpack))
        })
    }

    async fn send(mut self) {
        let targets = self.take_targets(self.again_after);
        let was_clear = self.process.client.as_ref().is_some_and(|it| it.backlog.is_empty());
        match self.process.invalidator.invalidate(targets).await {
            Err(error) if was_clear => tracing::warn!(%error, "invalidations are being queued"),
            Err(error) => tracing::debug!(%error, "another invalidation was queued"),
            Ok(()) => {}
        }
    }

    fn defer(&mut self, again_after: Option<Duration>) {
        for target in self.take_targets(again_after) {
            self.process.invalidator.defer(target);
        }
    }

    fn take_targets(&mut self, again_after: Option<Duration>) -> Vec<Target> {
        if let Some(delay) = again_after {
            for target in &self.targets {
                self.process.invalidate_after(delay, target.clone());
            }
        }
        std::mem::take(&mut self.targets)
    }
}

impl Drop for Invalidation {
    fn drop(&mut self) {
        self.defer(self.again_after.or(Some(AGAIN_AFTER_DROP)));
    }
}
