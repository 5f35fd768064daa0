//! Which of a function's errors count as failures, and how waiters get a clone of one.
#![allow(missing_docs)]

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

/// Makes a clone of a load's error for each waiter.
pub(crate) type SharedError = Arc<dyn Fn() -> Box<dyn Any> + Send + Sync>;

/// By default every error is a failure, and none is shared with waiters.
pub struct ErrorHooks<E> {
    failure_if: Option<fn(&E) -> bool>,
    cloning: Option<Cloning<E>>,
}

type Cloning<E> = (fn(&E) -> SharedError, fn(&SharedError) -> Option<E>);

impl<E> Default for ErrorHooks<E> {
    fn default() -> Self {
        Self { failure_if: None, cloning: None }
    }
}

impl<E> Clone for ErrorHooks<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for ErrorHooks<E> {}

impl<E> ErrorHooks<E> {
    pub fn failure_if(self, is_failure: fn(&E) -> bool) -> Self {
        Self { failure_if: Some(is_failure), ..self }
    }

    /// Gives waiters a clone of their loader's error.
    pub fn cloned(self) -> Self
    where
        E: Clone + Send + 'static,
    {
        let share = |error: &E| -> SharedError {
            let error = Mutex::new(error.clone());
            Arc::new(move || Box::new(error.lock().clone()))
        };
        let receive = |shared: &SharedError| shared().downcast().ok().map(|error| *error);
        Self { cloning: Some((share, receive)), ..self }
    }

    /// Fills in what it lacks from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        let failure_if = self.failure_if.or(other.failure_if);
        Self { failure_if, cloning: self.cloning.or(other.cloning) }
    }

    pub(crate) fn is_failure(&self, error: &E) -> bool {
        self.failure_if.is_none_or(|is_failure| is_failure(error))
    }

    pub(crate) fn share(&self, error: &E) -> Option<SharedError> {
        self.cloning.map(|(share, _)| share(error))
    }

    pub(crate) fn receive(&self, shared: &SharedError) -> Option<E> {
        self.cloning.and_then(|(_, receive)| receive(shared))
    }
}

/// [`ErrorHooks`] by their error type, since a `Cache` has none: each loader brings its own.
#[derive(Default)]
pub struct AnyErrorHooks {
    by_type: Vec<Box<dyn Any + Send + Sync>>,
    /// True if the user set `failure_if` or `clone_errors`, and so must be warned when a loader's
    /// error type has no hooks.
    pub(crate) are_explicit: bool,
}

impl AnyErrorHooks {
    pub(crate) fn add<E: 'static>(&mut self, hooks: ErrorHooks<E>) {
        self.are_explicit |= hooks.failure_if.is_some();
        let merged = hooks.or(self.get().unwrap_or_default());
        self.by_type.retain(|other| !other.is::<ErrorHooks<E>>());
        self.by_type.push(Box::new(merged));
    }

    pub(crate) fn get<E: 'static>(&self) -> Option<ErrorHooks<E>> {
        self.by_type.iter().find_map(|hooks| hooks.downcast_ref()).copied()
    }
}
