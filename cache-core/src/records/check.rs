//! When a record is read: whether the tokens that it lists are still the backend's, and its rows unchanged.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::tokens;
use crate::backend::{Result, TagState, TagVersion};
use crate::clock::Time;
use crate::codec::{ListId, Listed};
use crate::deps::{Dependencies, MOST_DEPENDENCIES, Proof, Source, WatchedSource};
use crate::engine::Engine;
use crate::follow;
use crate::remote::Client;

/// Dependencies as a record has them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Listing {
    Inline(Listed),
    Shared(ListId),
}

/// What has become of them, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DependencyStatus {
    Unchanged,
    /// One was expired, this long ago.
    Expired(Duration),
    Invalidated,
}

pub(super) struct Checked {
    pub status: DependencyStatus,
    /// The same dependencies, as this process watches them from now on.
    pub dependencies: Arc<Dependencies>,
    /// Those that have no token now.
    lacking_tokens: Vec<Arc<WatchedSource>>,
    /// A shared list that no record can use again.
    dead_list: Option<ListId>,
    prepared: OnceCell<()>,
}

/// `None` if the list is not one that Seawall wrote.
type Answer = Result<Option<Arc<Checked>>>;

/// The last check of one list, and when that began. It is locked while the next is made.
type LastCheck = tokio::sync::Mutex<Option<(Time, Answer)>>;

/// The records that one batch stored have the same dependencies, so the keys of a batch that reads
/// them share their checks. A provisional list counts as another.
#[derive(Default)]
pub(crate) struct SharedChecks(Mutex<HashMap<(Listing, bool), Arc<LastCheck>>>);

/// For a record that was `asked_at` that time. A check that began since then is as good as its own.
/// The result is for one more entry.
pub(super) async fn check(
    engine: &Engine,
    client: &Client,
    listing: Listing,
    is_provisional: bool,
    asked_at: Time,
    shared: Option<&SharedChecks>,
) -> Answer {
    let last = shared.map(|SharedChecks(cells)| {
        Arc::clone(cells.lock().entry((listing.clone(), is_provisional)).or_default())
    });
    let ask = async || {
        let mut checked = match listing {
            Listing::Inline(ref listed) => compare(engine, client, listed, None).await?,
            Listing::Shared(id) => match client.link.read_list(&engine.scope.prefix, id).await? {
                Some(listed) => compare(engine, client, &listed, Some(id)).await?,
                None => Some(Checked::new(DependencyStatus::Invalidated, Dependencies::of([]))),
            },
        };
        match (&mut checked, listing) {
            (Some(checked), _) if is_provisional => checked.dependencies.make_provisional(),
            (Some(checked), Listing::Shared(id))
                if checked.status == DependencyStatus::Unchanged =>
            {
                checked.dependencies =
                    engine.process.sources.lists.share(id.0, &checked.dependencies);
            }
            _ => {}
        }
        Ok(checked.map(Arc::new))
    };
    let last = last.unwrap_or_default();
    let mut last = last.lock().await;
    let (_, answer) = match &*last {
        Some(check @ (began, _)) if *began >= asked_at => check,
        _ => last.insert((engine.clock().now(), ask().await)),
    };
    Ok(answer.clone()?.inspect(|checked| checked.dependencies.add_entry()))
}

/// `None` unless each is an address in this namespace.
fn sources_of(engine: &Engine, listed: &[(String, TagVersion)]) -> Option<Vec<Source>> {
    let namespace = Some(&*engine.process.settings.namespace);
    let is_ours = |address: &str| address.split(':').next() == namespace;
    let parse =
        |(address, _): &(String, _)| Source::from_address(address).filter(|_| is_ours(address));
    // Besides its inputs, a record may list its own plain key.
    (listed.len() <= MOST_DEPENDENCIES + 1).then(|| listed.iter().map(parse).collect())?
}

/// Compares the listed tokens with the present ones, in one round trip. Rows take none.
async fn compare(
    engine: &Engine,
    client: &Client,
    Listed { tokens: listed, rows }: &Listed,
    shared_as: Option<ListId>,
) -> Result<Option<Checked>> {
    let Some(sources) = sources_of(engine, listed) else { return Ok(None) };
    let process = &engine.process;
    // They are watched first, so that a change which the tokens don't show yet will reach them.
    let watch = |it: &Source| process.sources.watch(&it.prefix, it.key.as_ref(), false);
    let watched: Vec<_> = sources.iter().map(watch).collect();
    let proofs = listed.iter().map(|(_, version)| Proof::Token(*version));
    let dependencies = Dependencies::of(watched.iter().cloned().zip(proofs));
    let has_same_rows = rows
        .iter()
        .all(|read| follow::check_rows(process.id, &process.sources, read, &dependencies));
    if !rows.is_empty() {
        engine.note_row_use(true);
    }
    let is_queued = sources.iter().any(|source| process.outbox.has_queued_for_source(source));
    let states = client.link.read_tokens(&tokens::keys_of(&watched)).await?;

    let mut checked = Checked::new(DependencyStatus::Unchanged, dependencies);
    for ((watched, (_, version)), state) in watched.iter().zip(listed).zip(&states) {
        match state {
            // A plain read may only estimate an age, which is too little to rely on.
            Some(state) => {
                process.sources.saw_token(watched, TagState { age: Duration::ZERO, ..*state })
            }
            None => checked.lacking_tokens.push(Arc::clone(watched)),
        }
        let status = match state {
            _ if watched.source.is_invalidated(*version, *state) => DependencyStatus::Invalidated,
            Some(state) if state.expiry != version.expiry => DependencyStatus::Expired(state.age),
            _ => DependencyStatus::Unchanged,
        };
        checked.status = checked.status.max(status);
    }
    match checked.status {
        DependencyStatus::Invalidated => checked.dead_list = shared_as,
        _ if is_queued || !has_same_rows => checked.status = DependencyStatus::Invalidated,
        // The entry is known to be stale, so what is computed from it may have the new expiry.
        DependencyStatus::Expired(_) => checked.dependencies.set_proofs(|place| {
            Proof::Token(states[place].map_or(listed[place].1, TagState::version))
        }),
        DependencyStatus::Unchanged => {}
    }
    Ok(Some(checked))
}

impl Checked {
    fn new(status: DependencyStatus, dependencies: Arc<Dependencies>) -> Self {
        let prepared = OnceCell::new();
        Self { status, dependencies, lacking_tokens: Vec::new(), dead_list: None, prepared }
    }

    /// Before the record is loaded anew, once for all keys that share this check. The new value is
    /// likely to have the same dependencies, so their tokens are made now.
    pub async fn prepare_reload(&self, engine: &Engine, client: &Client) {
        let prepare = async || {
            let remove = self.dead_list.map(|id| client.link.remove_list(&engine.scope.prefix, id));
            let take = tokens::take_before_load(engine, &self.lacking_tokens);
            // A list that stays only takes room until it expires.
            let _ = join(take, OptionFuture::from(remove)).await;
        };
        self.prepared.get_or_init(prepare).await;
    }
}
