//! A call for one key that missed the fast path. It has two steps, so that the caller still owns
//! its arguments when it is refused, and gives them up only to a load.

use std::pin::Pin;

use super::resolve::{Resolved, refuse, resolve};
use super::shape::{Returns, Shape};
use super::task::{Task, Work};
use super::{Cacheable, Miss};
use crate::engine::turn::{Request, Want};
use crate::engine::{Attempt, Load};
use crate::error::Refusal;

#[allow(clippy::large_enum_variant, reason = "it is matched as soon as it is returned")]
pub enum Step<S: Shape, R> {
    Done(S::Output),
    Refused(R),
    /// The body is needed, now or in the background.
    Run(Task<S>),
}

impl Miss {
    /// `None`, counted, if the key or a tag can't be used.
    pub(super) fn request(&self, tags: &[String], refusable: bool) -> Option<Request> {
        let key = self.key.clone();
        key.and_then(|key| self.engine.request(key, tags, &self.rules, refusable))
            .inspect_err(|error| self.engine.report_unusable_key(error))
            .ok()
    }

    /// The first step. Without `fallback` the call is never refused, and without `can_reload` it
    /// loads in place of returning a stale value.
    pub fn decide<S: Shape<Value: Cacheable>, R, F: FnOnce(Refusal) -> R>(
        self,
        returns: Returns<S>,
        tags: Vec<String>,
        can_reload: bool,
        mut fallback: Option<F>,
    ) -> Pin<Box<impl Future<Output = Step<S, R>>>> {
        let refusable = fallback.is_some();
        let mut request = self.request(&tags, refusable);
        let Self { engine, rules, .. } = self;
        let reloads = can_reload && engine.policy.strategy.plan().reloads_in_background;
        if let Some(request) = request.as_mut().filter(|_| reloads) {
            request.want = Want::Kept;
        }
        let patience =
            request.as_ref().map_or_else(|| engine.patience(refusable), |it| it.patience);
        Box::pin(async move {
            let done = |result| Step::Done(returns.shape.join(result));
            let work = loop {
                let admitted = match &mut request {
                    None => Ok(Load::alone(&engine, &rules)),
                    Some(request) => {
                        let turn = engine.enter(request).await;
                        match resolve(&engine, request, turn, returns.errors, returns.none) {
                            Resolved::Value(value, Some((entry, is_stale))) if reloads => {
                                match engine.tending(request, &entry, is_stale) {
                                    Some(reload) => break Work::Tend(value, entry, reload),
                                    None => return done(Ok(value)),
                                }
                            }
                            Resolved::Value(value, _) => return done(Ok(value)),
                            Resolved::Error(error) => return done(Err(error)),
                            Resolved::AskAgain => continue,
                            Resolved::Refused(refusal, stale) => Err((refusal, stale)),
                            Resolved::Load(load) => Ok(load),
                        }
                    }
                };
                let (refusal, stale) = match admitted {
                    Err(refused) => refused,
                    Ok(load) => {
                        let mut attempt = Box::new(Attempt::new(&engine, [load]));
                        match attempt.admit(patience).await {
                            Ok(()) => break Work::Load(attempt),
                            Err(refusal) => {
                                (refusal, attempt.loads.pop().and_then(|it| it.refuse(refusal)))
                            }
                        }
                    }
                };
                if let Some(stale) = refuse(&engine, refusal, stale) {
                    return done(Ok(stale));
                } else if let Some(fallback) = fallback.take() {
                    return Step::Refused(fallback(refusal));
                }
            };
            Step::Run(Task { engine, returns, request, work })
        })
    }
}
