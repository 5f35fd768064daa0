//! Works out where a write cascades. InnoDB does that itself, and most servers log none of it.

use std::collections::{BTreeMap, BTreeSet};

use cache_core::database::TableId;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::relation::{Body, Cascades, Name, Relation};

/// One column of a foreign key that cascades or sets NULL.
pub(super) struct ForeignKey {
    pub child: Name,
    pub parent: Name,
    /// The parent's.
    pub column: String,
    pub on_delete: bool,
    pub on_update: bool,
}

type ByParent<'a> = BTreeMap<&'a Name, Vec<&'a ForeignKey>>;

/// The children of `keys`, and all that a change to those may reach.
fn reached_by<'a>(
    keys: impl IntoIterator<Item = &'a ForeignKey>,
    by_parent: &ByParent<'a>,
) -> BTreeSet<&'a Name> {
    let mut reached = BTreeSet::new();
    let mut open = Vec::from_iter(keys);
    while let Some(key) = open.pop() {
        if reached.insert(&key.child) {
            open.extend(by_parent.get(&key.child).into_iter().flatten());
        }
    }
    reached
}

pub(super) fn link(relations: &mut BTreeMap<Name, Relation>, keys: &[ForeignKey]) {
    let mut by_parent = ByParent::new();
    for key in keys {
        by_parent.entry(&key.parent).or_default().push(key);
    }
    for (parent, keys) in &by_parent {
        let is_followed = relations.get(*parent).is_some_and(|it| {
            it.body == Body::Table && keys.iter().all(|key| it.column(&key.column).is_some())
        });
        let shown = format!("{}.{}", parent.0, parent.1);
        for name in reached_by(keys.iter().copied(), &by_parent) {
            let Some(child) = relations.get_mut(name) else { continue };
            // A process that doesn't know of a cascade yet must not judge the child's records.
            child.id = xxh3_64_with_seed(shown.as_bytes(), child.id);
            if !is_followed {
                child.body = Body::Unreported(format!(
                    "writes to {shown:?} cascade to {:?}, and can't be followed; GRANT SELECT on \
                     that whole table",
                    child.shown
                ));
            }
        }
    }
    for (parent, keys) in &by_parent {
        let ids = |is_used: fn(&ForeignKey) -> bool| -> BTreeSet<TableId> {
            let reached = reached_by(keys.iter().copied().filter(|key| is_used(key)), &by_parent);
            reached.into_iter().filter_map(|name| Some(relations.get(name)?.id)).collect()
        };
        let (on_delete, on_update) = (ids(|key| key.on_delete), ids(|key| key.on_update));
        let Some(parent) = relations.get_mut(*parent) else { continue };
        let referenced = keys.iter().filter(|key| key.on_update);
        let referenced = referenced.filter_map(|key| Some(parent.column(&key.column)?.position));
        parent.cascades = Cascades { on_delete, on_update, referenced: referenced.collect() };
    }
}
