//! A call for one key whose hit is audited. It has its value, and wants the body only for that.

use std::pin::{Pin, pin};
use std::sync::Arc;

use super::key_check::KeyCheck;
use super::shape::{Returns, Shape};
use crate::audit::{self, Audit};
use crate::engine::Query;
use crate::entry::Entry;
use crate::hooks::Cacheable;

pub(super) struct AuditedHit<V> {
    pub audit: Box<Audit>,
    pub entry: Arc<Entry>,
    pub value: V,
}

/// A body for the background, which can be copied if all of its arguments can.
pub struct Body<B> {
    pub(super) body: B,
    copy: Option<fn(&B) -> B>,
}

impl<B> Body<B> {
    pub(crate) fn once(body: B) -> Self {
        Self { body, copy: None }
    }

    pub(crate) fn repeatable(body: B) -> Self
    where
        B: Clone,
    {
        Self { body, copy: Some(B::clone) }
    }
}

/// True if the body is to run again.
pub(super) async fn run_once<S: Shape<Value: Cacheable>>(
    audit: &mut Audit,
    Returns { shape, errors, .. }: Returns<S>,
    body: Pin<&mut impl Future<Output = S::Output>>,
) -> bool {
    let split = move |output| match shape.split(output) {
        Ok(value) => vec![audit::found(Ok(value), errors)],
        Err(error) => vec![audit::found::<S::Value, _>(Err(&error), errors)],
    };
    audit.run(body, split).await
}

/// Takes all the runs of an audit, in a task if it belongs there.
pub(super) async fn run_anywhere<S, B, F>(
    query: Query<'_>,
    mut audit: Box<Audit>,
    returns: Returns<S>,
    Body { mut body, copy }: Body<B>,
) where
    S: Shape<Value: Cacheable> + 'static,
    B: FnOnce(KeyCheck) -> F + Send + 'static,
    F: Future<Output = S::Output> + Send,
{
    let in_task = audit.belongs_in_task().then(|| query.to_owned());
    let is_in_task = in_task.is_some();
    let runs = async move {
        loop {
            let spare = copy.map(|copy| copy(&body));
            audit.can_repeat = spare.is_some();
            let check =
                in_task.as_ref().map(|it| KeyCheck::against(it.query())).unwrap_or_default();
            let given = check.clone();
            let mut run = pin!(async move { body(given).await });
            if is_in_task {
                audit.move_to_task();
                // In a task, a body that reads a task-local would give another key's value.
                if !matches!(check.passes(run.as_mut()).await, Ok(true)) {
                    return;
                }
            }
            if !run_once(&mut audit, returns, run).await {
                if !is_in_task {
                    return audit.finish().await;
                }
                let Some(next) = audit.finish_and_follow_up().await else { return };
                audit = next;
            }
            let Some(spare) = spare else { return };
            body = spare;
        }
    };
    match is_in_task {
        true => query
            .engine
            .process
            .spawn_until_shutdown(query.engine.task_locals.capture().scope(runs)),
        false => runs.await,
    }
}
