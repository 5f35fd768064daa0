//! The part of an invalidation that lies on one shard. Each is retried by itself.

use std::sync::Arc;

use crate::backend::{Change, Notice, Purpose, Shard};
use crate::deps::Source;
use crate::key::is_digest;
use crate::scope::{Action, Scope, Target, is_tag_prefix, with_neighbours};

#[derive(Clone)]
pub(crate) struct Part {
    pub target: Target,
    pub shard: Shard,
    pub reach: Reach,
}

/// How much of its target a part ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    All,
    /// All but the value of the `put` that has this digest.
    AllButPut(u16),
    /// Only what was computed from it.
    Dependents,
    /// Of a clear of the tags, only those whose address starts with this.
    Tags(Arc<str>),
}

impl Part {
    pub fn whole(target: Target) -> Self {
        Self { target, shard: Shard::WHOLE, reach: Reach::All }
    }

    /// Takes the place of an earlier part at the same address, without weakening it.
    pub fn absorb(&mut self, earlier: &Self) {
        let scope = if self.target.scope.is_replayed { earlier } else { &*self };
        let scope = Arc::clone(&scope.target.scope);
        if earlier.includes(self) {
            *self = earlier.clone();
        } else if !self.includes(earlier) {
            self.target.absorb(&earlier.target);
            if self.reach != earlier.reach {
                self.reach = Reach::All;
            }
        }
        self.target.scope = scope;
    }

    /// Whether it does all that a weaker kind of part would.
    fn includes(&self, other: &Self) -> bool {
        let is_expiry = matches!(self.target.action, Action::Expire(_));
        match (&self.reach, &other.reach) {
            (Reach::Dependents, _) => false,
            (_, Reach::Dependents) => !is_expiry,
            (Reach::AllButPut(_), _) => other.target.action.spares_puts(),
            _ => false,
        }
    }

    /// The notices by which the journal remembers it.
    pub(super) fn notices(&self, origin: u64) -> Vec<Notice> {
        let Self { target: target @ Target { scope, action }, reach, .. } = self;
        let own = |key| Notice { origin, ..Notice::new(target.change(), key) };
        let of_token =
            || Notice::new(Change::Invalidated, Source::new(scope, action.key()).token_key());
        match action {
            _ if *reach == Reach::Dependents => vec![of_token()],
            // A generation's address doesn't tell the versions whose dependents end.
            Action::ClearLoaded | Action::ClearAbsences => vec![own(target.address()), of_token()],
            _ => vec![own(target.address())],
        }
    }

    /// What would repeat on `shard` the invalidation that `notice` announced: one part for each version.
    pub(super) fn of_notice(notice: &Notice, shard: &Shard) -> Vec<Self> {
        let Some((prefix, action, reach)) = announced_by(notice) else { return Vec::new() };
        let is_hashed = action.key().map(|key| is_digest(key.as_ref()));
        let part = |(place, prefix): (usize, Arc<str>)| {
            // A notice about a whole cache doesn't tell which kind of Bloom filter that has.
            let mut scope = Scope::replayed(prefix, is_hashed.unwrap_or(place == 1));
            // Nor does a digest tell whether its value is in the backend, or was put and stays local.
            scope.is_local_only = is_hashed == Some(true);
            let target = Target { scope: Arc::new(scope), action: action.clone() };
            Self { target, shard: shard.clone(), reach: reach.clone() }
        };
        with_neighbours(&prefix).into_iter().enumerate().map(part).collect()
    }
}

fn announced_by(notice: &Notice) -> Option<(String, Action, Reach)> {
    if let Some(source) = Source::from_token_key(notice.address()) {
        // A cache's own token must go after its generations.
        let reach = if source.key.is_some() { Reach::Dependents } else { Reach::All };
        return Some((source.prefix.to_string(), source.removal(), reach));
    }
    let (prefix, action) = Action::on_all_versions(notice).or_else(|| Action::of_notice(notice))?;
    let is_internal = prefix.contains(":#") && !is_tag_prefix(&prefix);
    let (action, reach) = match (notice.purpose(), action) {
        _ if is_internal => return None,
        (Purpose::Put(digest), action) => (action, Reach::AllButPut(digest)),
        (Purpose::Precaution(_), Action::Remove(key)) => (Action::RemoveLoaded(key), Reach::All),
        (_, action) => (action, Reach::All),
    };
    Some((prefix, action, reach))
}
