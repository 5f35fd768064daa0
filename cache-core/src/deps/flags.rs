//! The flag of each source that something in this process rests on.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use tokio::sync::watch;

use super::recent::RecentTags;
use super::signal::{Serial, Signal};
use super::source::Source;
use crate::backend::{TagState, TagVersion};
use crate::clock::{Clock, Time};
use crate::key::Key;
use crate::scope::{Action, Cause, is_tag_prefix};
use crate::sync::Mutex;
use crate::sync::atomic::AtomicU64;

/// A point in this process's life. The serial is 0 where only the time is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub time: Time,
    pub serial: Serial,
}

/// A source, from one invalidation to the next.
pub(crate) struct Flag {
    pub(super) signal: Signal,
    pub source: Source,
    is_for_puts: bool,
    /// The last token that the backend showed for it, and since when that has been there.
    token: Mutex<Option<(TagVersion, Moment)>>,
    flags: Weak<Flags>,
}

pub(crate) struct Flags {
    state: Mutex<State>,
    serial: AtomicU64,
    changes: watch::Sender<()>,
    clock: Clock,
}

/// A source's key, and whether the flag is the one for puts.
type Slot = (Option<Key>, bool);

#[derive(Default)]
struct State {
    by_prefix: HashMap<Arc<str>, HashMap<Slot, Weak<Flag>>>,
    recent_tags: RecentTags,
}

impl Flags {
    pub fn new(clock: Clock) -> Arc<Self> {
        let (state, serial, changes) = Default::default();
        Arc::new(Self { state, serial, changes, clock })
    }

    /// The serial of the last event.
    #[inline]
    pub fn serial(&self) -> Serial {
        self.serial.load(SeqCst)
    }

    pub fn next_serial(&self) -> Serial {
        self.serial.fetch_add(1, SeqCst) + 1
    }

    /// The flag that the source's next invalidation will mark.
    pub fn flag(self: &Arc<Self>, source: Source) -> Arc<Flag> {
        self.flag_for(source, false)
    }

    /// Values that were put have a flag of their own, which the invalidations that spare them pass over.
    pub fn flag_for(self: &Arc<Self>, source: Source, is_for_puts: bool) -> Arc<Flag> {
        let mut state = self.state.lock();
        let of_scope = state.by_prefix.entry(Arc::clone(&source.prefix)).or_default();
        let place = of_scope.entry((source.key.clone(), is_for_puts)).or_default();
        place.upgrade().unwrap_or_else(|| {
            let (signal, token, flags) =
                (Signal::default(), Mutex::new(None), Arc::downgrade(self));
            let flag = Arc::new(Flag { signal, source, is_for_puts, token, flags });
            *place = Arc::downgrade(&flag);
            flag
        })
    }

    pub fn may_have_changed_after(&self, tag: &Key, serial: Serial) -> bool {
        self.state.lock().recent_tags.may_have_changed_after(tag, serial)
    }

    /// Passes an invalidation on to all that rests on what it names.
    pub fn apply(&self, prefix: &str, action: &Action) {
        if self.mark(prefix, action) && !is_tag_prefix(prefix) {
            action.log(prefix, Cause::Dependency);
        }
    }

    /// As [`Flags::apply`], under another lock, where nothing may be logged. False if nothing rests
    /// on what it names.
    pub fn mark(&self, prefix: &str, action: &Action) -> bool {
        self.mark_chosen(matches!(action, Action::Expire(_)), |state| {
            if is_tag_prefix(prefix) {
                match action.key() {
                    Some(tag) => state.recent_tags.add(tag, self.next_serial()),
                    None => state.recent_tags.add_all(self.next_serial()),
                }
            }
            let Some(of_scope) = state.by_prefix.get_mut(prefix) else { return Vec::new() };
            let is_reached = |is_for_puts: &bool| !(*is_for_puts && action.spares_puts());
            let Some(key) = action.key() else {
                return of_scope
                    .extract_if(|(_, it), _| is_reached(it))
                    .map(|(_, flag)| flag)
                    .collect();
            };
            let slots =
                [false, true].into_iter().filter(is_reached).map(|it| (Some(key.clone()), it));
            match action {
                Action::Expire(_) => {
                    slots.filter_map(|slot| of_scope.get(&slot).cloned()).collect()
                }
                _ => slots.filter_map(|slot| of_scope.remove(&slot)).collect(),
            }
        })
    }

    /// Invalidates every source under a prefix that `is_shared`, since any notice may have been missed.
    pub fn after_gap(&self, is_shared: impl Fn(&str) -> bool) {
        self.mark_chosen(false, |state| {
            state.recent_tags.add_all(self.next_serial());
            let shared = state.by_prefix.extract_if(|prefix, _| is_shared(prefix));
            shared.flat_map(|(_, of_scope)| of_scope.into_values()).collect()
        });
    }

    fn mark_chosen(
        &self,
        only_expires: bool,
        choose: impl FnOnce(&mut State) -> Vec<Weak<Flag>>,
    ) -> bool {
        let mut state = self.state.lock();
        let flags: Vec<_> = choose(&mut state).iter().filter_map(Weak::upgrade).collect();
        if flags.is_empty() {
            return false;
        }
        // Marked under the lock, so that a second invalidation can't find a flag gone and return
        // while its dependents are still unmarked.
        let (serial, now) = (self.next_serial(), self.clock.now());
        for Flag { signal, .. } in flags.iter().map(Arc::as_ref) {
            match only_expires {
                true => signal.expire_dependents(serial, now),
                false => signal.invalidate(serial),
            }
        }
        // Released before `flags` drops, since dropping a flag's last owner takes the lock.
        drop(state);
        self.changes.send_replace(());
        true
    }

    /// Under the lock, as every invalidation is.
    pub(super) fn invalidate_signal(&self, signal: &Signal, serial: Serial) {
        let _state = self.state.lock();
        signal.invalidate(serial);
    }

    /// Changes whenever a flag that an entry or a flight holds is marked.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Notes what the backend has just shown for a flag's source.
    pub fn saw_token(&self, flag: &Flag, state: TagState) {
        // Less than the whole age, in case the backend's clock runs faster than this one.
        let time = self.clock.now().minus(state.age / 8 * 7);
        let mut token = flag.token.lock();
        match &mut *token {
            Some((version, since)) if *version == state.version() => {
                since.time = time.min(since.time)
            }
            _ => *token = Some((state.version(), Moment { time, serial: self.next_serial() })),
        }
    }
}

impl Flag {
    pub fn is_invalidated(&self) -> bool {
        self.signal.invalidated().is_some()
    }

    pub fn has_token(&self) -> bool {
        self.token.lock().is_some()
    }

    /// Whether its token is known to have been `version` before `moment`.
    pub fn had_token_before(&self, version: TagVersion, moment: Moment) -> bool {
        self.token.lock().is_some_and(|(seen, since)| {
            seen == version && (since.time < moment.time || since.serial <= moment.serial)
        })
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        let Some(flags) = self.flags.upgrade() else { return };
        let (Source { prefix, key }, mut state) = (&self.source, flags.state.lock());
        let Some(of_scope) = state.by_prefix.get_mut(prefix) else { return };
        let slot = (key.clone(), self.is_for_puts);
        if of_scope.get(&slot).is_some_and(|flag| flag.strong_count() == 0) {
            of_scope.remove(&slot);
        }
        if of_scope.is_empty() {
            state.by_prefix.remove(prefix);
        }
    }
}
