//! The list of living caches, and the rule that no two share a name.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::definition::Definition;

static DEFINITIONS: Mutex<Vec<Weak<Definition>>> = Mutex::new(Vec::new());

pub(super) fn add(definition: Definition) -> Arc<Definition> {
    let definition = Arc::new(definition);
    DEFINITIONS.lock().push(Arc::downgrade(&definition));
    definition
}

/// `None` if the name is taken.
pub(super) fn add_unique(definition: Definition) -> Option<Arc<Definition>> {
    let definition = Arc::new(definition);
    let mut listed = DEFINITIONS.lock();
    listed.retain(|other| other.strong_count() > 0);
    let alive = alive(&listed);
    let mut visible = alive.iter().filter(|other| is_visible(other, definition.private_to));
    let is_free = visible.all(|other| other.name() != definition.name());
    if is_free {
        listed.push(Arc::downgrade(&definition));
    }
    // Unlocked first, since dropping a definition's last owner can run the user's code.
    drop(listed);
    is_free.then_some(definition)
}

/// The caches that a test's process sees, or with `None` the program's own, in order of name.
pub(super) fn visible_to(process: Option<u64>) -> Vec<Arc<Definition>> {
    let mut definitions = alive(&DEFINITIONS.lock());
    definitions.retain(|definition| is_visible(definition, process));
    definitions.sort_by(|left, right| left.name().cmp(right.name()));
    definitions.dedup_by(|later, first| later.name() == first.name());
    definitions
}

fn alive(listed: &[Weak<Definition>]) -> Vec<Arc<Definition>> {
    listed.iter().filter_map(Weak::upgrade).collect()
}

fn is_visible(definition: &Definition, process: Option<u64>) -> bool {
    definition.private_to.is_none() || definition.private_to == process
}
