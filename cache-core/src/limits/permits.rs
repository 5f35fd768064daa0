//! The permits of `max_loads`, given out in order of arrival.
//!
//! A future that is no longer polled can't give anything back, as in a buffered stream whose reader
//! has paused. So a permit lapses by itself, and whoever needs one takes it back. A semaphore would
//! also hand a free permit to such a future in its queue, and never see it again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::clock::{Clock, Time};

/// How often a waiter shows that it is still polled.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// When a permit lapses, and its holder's number.
type Hold = (Time, u64);

pub(super) struct Permits {
    clock: Clock,
    most: usize,
    load_timeout: Duration,
    state: Mutex<State>,
    /// Told whenever a caller begins to wait.
    pub wanted: Notify,
}

#[derive(Default)]
struct State {
    last_number: u64,
    held: BTreeSet<Hold>,
    /// The waiters by number: where to send each one's offer, and when its next heartbeat is due.
    queue: BTreeMap<u64, (oneshot::Sender<Hold>, Time)>,
}

pub(super) struct Permit<'a> {
    permits: &'a Permits,
    hold: Hold,
}

/// A place in the queue.
struct Queued<'a> {
    permits: &'a Permits,
    number: u64,
    offer: Option<oneshot::Receiver<Hold>>,
}

impl Permits {
    pub fn new(most: usize, load_timeout: Duration, clock: Clock) -> Self {
        Self { clock, most, load_timeout, state: Mutex::default(), wanted: Notify::new() }
    }

    pub fn are_all_taken(&self) -> bool {
        self.state.lock().held.len() >= self.most
    }

    pub fn try_take(&self) -> Option<Permit<'_>> {
        let state = &mut *self.state.lock();
        let now = self.clock.now();
        self.offer_free_ones(state, now);
        state.last_number += 1;
        (state.held.len() < self.most).then(|| self.hold(state.last_number, state, now))
    }

    /// Waits for a permit until `deadline`. Meanwhile it calls `still_waiting` regularly, with the
    /// longest time until the next call.
    pub async fn wait(
        &self,
        deadline: Time,
        still_waiting: impl Fn(Duration),
    ) -> Option<Permit<'_>> {
        let mut queued = self.new_place();
        self.wanted.notify_waiters();
        while self.clock.now() < deadline {
            still_waiting(HEARTBEAT);
            let (offer, until) = queued.confirm();
            let Some(offered) = self.clock.before(until.min(deadline), offer).await else {
                continue;
            };
            queued.offer = None;
            if let Some(permit) = offered.ok().and_then(|offer| self.accept(offer)) {
                return Some(permit);
            }
        }
        None
    }

    fn new_place(&self) -> Queued<'_> {
        let mut state = self.state.lock();
        state.last_number += 1;
        Queued { permits: self, number: state.last_number, offer: None }
    }

    /// `None` if the offer has lapsed.
    fn accept(&self, offer: Hold) -> Option<Permit<'_>> {
        let state = &mut *self.state.lock();
        state.held.remove(&offer).then(|| self.hold(offer.1, state, self.clock.now()))
    }

    fn hold(&self, number: u64, state: &mut State, now: Time) -> Permit<'_> {
        let hold = (now + self.load_timeout, number);
        state.held.insert(hold);
        Permit { permits: self, hold }
    }

    fn give_back(&self, hold: Hold) {
        let state = &mut *self.state.lock();
        state.held.remove(&hold);
        self.offer_free_ones(state, self.clock.now());
    }

    /// Takes back the permits that have lapsed, and offers the free ones to waiters. A waiter that
    /// has missed its heartbeat is skipped, and gets its place back when it is polled again.
    fn offer_free_ones(&self, state: &mut State, now: Time) {
        while state.held.first().is_some_and(|(lapses_at, _)| *lapses_at <= now) {
            state.held.pop_first();
        }
        let grace = HEARTBEAT.min(self.load_timeout);
        while state.held.len() < self.most
            && let Some((number, (waiter, next_poll))) = state.queue.pop_first()
        {
            let offer = (now + grace, number);
            if now < next_poll + grace && waiter.send(offer).is_ok() {
                state.held.insert(offer);
            }
        }
    }
}

impl Queued<'_> {
    /// Joins the queue or stays in it. Returns what to wait for, and until when.
    fn confirm(&mut self) -> (&mut oneshot::Receiver<Hold>, Time) {
        let permits = self.permits;
        let number = self.number;
        let state = &mut *permits.state.lock();
        let now = permits.clock.now();
        let offer = self.offer.get_or_insert_with(|| {
            let (sender, receiver) = oneshot::channel();
            state.queue.insert(number, (sender, now));
            receiver
        });
        state.queue.entry(number).and_modify(|(_, next_poll)| *next_poll = now + HEARTBEAT);
        permits.offer_free_ones(state, now);
        let next_lapse = state.held.first().map_or(Time::NEVER, |(lapses_at, _)| *lapses_at);
        (offer, next_lapse.min(now + HEARTBEAT))
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let Some(mut offer) = self.offer.take() else { return };
        self.permits.state.lock().queue.remove(&self.number);
        if let Ok(unused) = offer.try_recv() {
            self.permits.give_back(unused);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.permits.give_back(self.hold);
    }
}
