//! Whether the dependencies that a record lists still stand.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::engine::Engine;
use super::vouch::{one_for_each, token_keys};
use crate::backend::{Result, TagState, TagVersion};
use crate::codec::Extras;
use crate::deps::{Dependency, Flag, Lineage, MOST_DEPENDENCIES, Proof, Source};
use crate::remote::Client;

/// `None` if the list is not one that Seawall wrote.
type Answer = Result<Option<Arc<Checked>>>;

/// The records that one batch stored list the same dependencies, so one read of a batch checks each
/// list once.
#[derive(Default)]
pub(super) struct Checks(Mutex<HashMap<Arc<Extras>, Arc<OnceCell<Answer>>>>);

pub(super) async fn check(
    engine: &Engine,
    client: &Client,
    extras: &Arc<Extras>,
    shared: Option<&Checks>,
) -> Answer {
    let ask = || async {
        let Some(sources) = sources_of(engine, &extras.dependencies) else { return Ok(None) };
        let checked = compare(engine, client, sources, &extras.dependencies).await?;
        if extras.is_provisional {
            checked.lineage.make_provisional();
        }
        Ok(Some(Arc::new(checked)))
    };
    let shared = shared.map(|it| Arc::clone(it.0.lock().entry(Arc::clone(extras)).or_default()));
    let answer = shared.unwrap_or_default().get_or_init(ask).await.clone();
    answer.inspect(|checked| checked.iter().for_each(|it| it.lineage.add_entries(1)))
}

/// What has become of a record's dependencies.
pub(super) enum Standing {
    Unchanged,
    /// One was expired, this long ago.
    Expired(Duration),
    Invalidated,
}

/// A record's dependencies, as this process follows them from now on.
pub(super) struct Checked {
    pub standing: Standing,
    pub lineage: Arc<Lineage>,
    /// Those that have no token now.
    pub lacking_tokens: Vec<Arc<Flag>>,
}

/// `None` unless each is an address in this namespace.
fn sources_of(engine: &Engine, listed: &[(String, TagVersion)]) -> Option<Vec<Source>> {
    let namespace = Some(&*engine.process.settings.namespace);
    let is_ours = |address: &str| address.split(':').next() == namespace;
    let parse =
        |(address, _): &(String, _)| Source::from_address(address).filter(|_| is_ours(address));
    (listed.len() <= MOST_DEPENDENCIES).then(|| listed.iter().map(parse).collect())?
}

/// Compares the listed tokens with the present ones, in one round trip.
async fn compare(
    engine: &Engine,
    client: &Client,
    sources: Vec<Source>,
    listed: &[(String, TagVersion)],
) -> Result<Checked> {
    // The flags come first: a change that the tokens don't show yet will then mark them.
    let (lineage, table) = (Arc::<Lineage>::default(), &engine.process.flags);
    let flags: Vec<_> = sources.into_iter().map(|source| table.flag(source)).collect();
    for (flag, (_, version)) in flags.iter().zip(listed) {
        lineage.add(flag, Proof::Token(*version));
    }
    lineage.finish();
    let mut is_invalidated =
        flags.iter().any(|flag| engine.process.outbox.has_queued_for_source(&flag.source));
    let states = match flags.is_empty() {
        true => Vec::new(),
        false => client.link.call(client.link.backend.read_tags(&token_keys(&flags))).await?,
    };

    let (mut expired, mut lacking_tokens) = (HashMap::new(), Vec::new());
    for ((flag, (_, version)), state) in flags.iter().zip(listed).zip(one_for_each(&flags, states)?)
    {
        is_invalidated |= flag.source.is_invalidated(*version, state);
        let Some(state) = state else {
            lacking_tokens.push(Arc::clone(flag));
            continue;
        };
        // A plain read may only estimate an age, which is too little to vouch with.
        table.saw_token(flag, TagState { age: Duration::ZERO, ..state });
        if state.expiry != version.expiry {
            expired.insert(Arc::as_ptr(flag).addr(), state);
        }
    }
    let standing = match expired.values().map(|state| state.age).max() {
        _ if is_invalidated => Standing::Invalidated,
        None => Standing::Unchanged,
        Some(age) => {
            // The entry is known to be stale, so what is built on it need not be refuted for that.
            lineage.visit(|Dependency { flag, proof }, _| {
                if let Some(state) = expired.get(&Arc::as_ptr(flag).addr()) {
                    *proof = Proof::Token(state.version());
                }
                true
            });
            Standing::Expired(age)
        }
    };
    Ok(Checked { standing, lineage, lacking_tokens })
}
