//! Bloom filters for a cache that has no backend.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use parking_lot::RwLock;

use super::cell::Token;
use super::error::Result;
use super::filter::{Filter, FilterHash, FilterShape, FilterStore, Presence};

#[derive(Clone, Default)]
struct Pair {
    live: Option<(Token, Filter)>,
    next: Option<(Token, Filter)>,
}

/// A [`FilterStore`] in this process's memory.
#[derive(Default)]
pub struct MemoryFilters {
    pairs: RwLock<BTreeMap<String, Pair>>,
    rebuilds: Arc<AtomicU64>,
}

/// A copy of the filters as they are now. The two never give out the same token.
impl Clone for MemoryFilters {
    fn clone(&self) -> Self {
        Self { pairs: self.pairs.read().clone().into(), rebuilds: Arc::clone(&self.rebuilds) }
    }
}

impl MemoryFilters {
    pub(crate) fn presence(&self, key: &str, hash: FilterHash) -> Presence {
        match self.pairs.read().get(key).and_then(|pair| pair.live.as_ref()) {
            None => Presence::NoFilter,
            Some((_, filter)) if filter.may_contain(hash) => Presence::Possible,
            Some(_) => Presence::Absent,
        }
    }

    pub(crate) fn insert(&self, key: &str, hash: FilterHash) {
        if let Some(pair) = self.pairs.write().get_mut(key) {
            for (_, filter) in pair.live.iter_mut().chain(&mut pair.next) {
                filter.add(hash);
            }
        }
    }

    /// Moves the filter that `other` has under `other_key` here.
    pub(crate) fn take_over(&self, key: &str, other: &Self, other_key: &str) {
        let live = other.pairs.write().remove(other_key).and_then(|pair| pair.live);
        // Its token came from the other store, and could equal that of a rebuild here, so it is
        // replaced.
        let live = live.map(|(_, filter)| (Token(u64::MAX), filter));
        self.pairs.write().insert(key.to_owned(), Pair { live, next: None });
    }

    pub(crate) fn forget(&self, key: &str) {
        self.pairs.write().remove(key);
    }
}

#[async_trait]
impl FilterStore for MemoryFilters {
    async fn look_up(&self, key: &str, hash: FilterHash) -> Result<Presence> {
        Ok(self.presence(key, hash))
    }

    async fn add(&self, key: &str, hash: FilterHash) -> Result<()> {
        self.insert(key, hash);
        Ok(())
    }

    async fn begin_rebuild(&self, key: &str, shape: FilterShape) -> Result<Token> {
        let mut pairs = self.pairs.write();
        let next = &mut pairs.entry(key.to_owned()).or_default().next;
        next.take_if(|(_, filter)| filter.shape() != shape);
        let token = Token(self.rebuilds.fetch_add(1, Ordering::Relaxed));
        Ok(next.get_or_insert_with(|| (token, Filter::new(shape))).0)
    }

    async fn finish_rebuild(&self, key: &str, token: Token, built: &Filter) -> Result<bool> {
        let mut pairs = self.pairs.write();
        let Some(pair) = pairs.get_mut(key) else {
            return Ok(false);
        };
        if let Some(next) = pair.next.take_if(|(next, _)| *next == token) {
            pair.live = Some(next);
        }
        let Some((_, filter)) = pair.live.as_mut().filter(|(live, _)| *live == token) else {
            return Ok(false);
        };
        filter.merge(built);
        Ok(true)
    }

    async fn remove(&self, key: &str) -> Result<()> {
        self.forget(key);
        Ok(())
    }
}
