//! What a leader holds, in a form that can move to another task.

use std::sync::Arc;

use super::engine::Engine;
use super::grant::Grant;
use super::request::Request;
use super::subject::Subject;
use super::want::Want;
use crate::clock::Time;
use crate::deps::Basis;
use crate::flight::Parked;
use crate::hooks::AnyValueHooks;
use crate::limits::WaitLimits;

/// Dropping it hands the key to a waiter, as dropping its request would have.
pub(super) struct Lead {
    engine: Arc<Engine>,
    values: Arc<dyn AnyValueHooks>,
    subject: Subject,
    held: Held,
}

struct Held {
    want: Want,
    wait: WaitLimits,
    began_at: Time,
    basis: Option<Arc<Basis>>,
    flight: Option<Parked>,
    lease: Option<Box<Grant>>,
}

impl Lead {
    /// Leaves the request with no flight and no lease. If it `may_wait` for a permit, it does so
    /// inside a load that holds one too.
    pub fn take_from(request: &mut Request<'_>, may_wait: bool) -> Self {
        let held = Held {
            want: request.want,
            wait: WaitLimits {
                must_not_wait: request.wait.must_not_wait && !may_wait,
                ..request.wait
            },
            began_at: request.began_at,
            basis: request.basis.clone(),
            flight: request.flight.take().map(|flight| flight.park()),
            lease: request.lease.take(),
        };
        let (engine, values) = (Arc::clone(request.engine), Arc::clone(request.values));
        Self { engine, values, subject: request.subject.clone(), held }
    }

    pub fn give_back(mut self, request: &mut Request<'_>) {
        self.held.wait = request.wait;
        self.held.give_to(request);
    }

    /// A request that goes on where the caller's stopped.
    pub fn request(&mut self) -> Request<'_> {
        let mut request = Request::new(&self.engine, &self.values, &self.subject);
        self.held.give_to(&mut request);
        request
    }
}

impl Held {
    fn give_to(&mut self, request: &mut Request<'_>) {
        (request.want, request.wait, request.began_at) = (self.want, self.wait, self.began_at);
        request.flight = self.flight.take().map(|parked| request.engine.flights.unpark(parked));
        (request.basis, request.lease) = (self.basis.take(), self.lease.take());
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        drop(self.held.flight.take().map(|parked| self.engine.flights.unpark(parked)));
    }
}
