//! Decides for each table whether a statement depends on some of its rows or on all, and why.

use cache_sql::Doubt;

use super::bounds::{Bounded, Bounds, Located};
use super::calls::Calls;
use super::condition::Value;
use super::plan::Plan;
use super::probe::ProbeWriter;
use super::relation::Relation;
use super::result::{Reads, Rows, TableRead};
use crate::doubts::{unwatchable, unwatched};

/// The newest server whose plans have been compared with the truth. On a later one, tables are
/// followed whole.
const NEWEST_VERSION: i32 = 18;
/// A probe has no room for more.
const MOST_SCANS: usize = 1_024;

pub(super) fn reads(
    plan: &Plan,
    relations: &[Relation],
    calls: &Calls,
    parameter_types: &[u32],
    version: i32,
    doubts: &mut Vec<Doubt>,
) -> Reads {
    let mut scans = Vec::new();
    for scan in &plan.scans {
        match relations.iter().find(|it| it.schema == scan.schema && it.name == scan.relation) {
            Some(relation) => scans.push(Located { scan, relation }),
            None => doubts.push(unwatchable(&scan.relation)),
        }
    }
    let stored = || relations.iter().filter(|relation| !relation.is_view());
    doubts.extend(stored().filter(|it| !it.is_watched).map(|it| match it.is_table() {
        true => unwatched(&it.shown),
        false => unwatchable(&it.name),
    }));

    let obstacle = match () {
        () if version > NEWEST_VERSION => Some("the server is newer than this release of Seawall"),
        () if scans.len() > MOST_SCANS => Some("the plan has too many scans"),
        () if calls.may_have_folded_reads() => Some("an IMMUTABLE function may read it"),
        () if stored().any(|it| calls.may_rename_columns_of(&it.name)) => {
            Some("an alias renames a table's columns")
        }
        () => None,
    };
    let mut columns = relations.iter().flat_map(|relation| &relation.columns);
    let bounds = Bounds {
        scans: &scans,
        trusts_text: !calls.names_loose_collation && columns.all(|it| it.is_deterministic),
        has_views: relations.iter().any(Relation::is_view),
        trusts_family_names: !stored()
            .any(|it| it.is_in_family && calls.stored_names.contains(&it.name)),
    };
    let bounded = if obstacle.is_none() { bounds.choose() } else { Vec::new() };

    let mut probe = ProbeWriter::new(&scans, &bounded);
    let mut tables = Vec::new();
    let mut add = |relation: &Relation, rows| {
        let read = TableRead { root: relation.root, name: relation.shown.clone(), rows };
        if relation.is_watched && !tables.contains(&read) {
            tables.push(read);
        }
    };
    for (place, Located { relation, .. }) in scans.iter().enumerate() {
        add(
            relation,
            match bounded.iter().find(|it| it.scan == place) {
                Some(it) => Rows::Probed { place: probe.add(it), described: describe(it, &scans) },
                None => {
                    Rows::All(obstacle.map_or_else(|| why_whole(relation, &bounds), str::to_owned))
                }
            },
        );
    }
    for relation in stored().filter(|it| !scans.iter().any(|scan| scan.relation.root == it.root)) {
        add(relation, Rows::All("the statement uses it, but the plan has no scan of it".into()));
    }
    let can_use_replica = !relations.iter().any(|relation| relation.is_unlogged);
    Reads { tables, probe: probe.finish(parameter_types), can_use_replica }
}

fn describe(bounded: &Bounded<'_>, scans: &[Located<'_>]) -> String {
    let given = |value: &&Value| match value.is_array {
        true => format!("= ANY ({})", value.sql),
        false => format!("= {}", value.sql),
    };
    bounded.describe(given, |scan| &scans[scan].relation.shown)
}

fn why_whole(relation: &Relation, bounds: &Bounds<'_>) -> String {
    if relation.is_in_family && !bounds.trusts_family_names {
        return "it has partitions or heirs, and is read through a view".to_owned();
    }
    let keys = relation.columns.iter().filter(|column| relation.key_place(column).is_some());
    let keys: Vec<_> = keys.map(|column| column.name.as_str()).collect();
    let collation = match bounds.trusts_text {
        true => "",
        false => ", and no text counts where a nondeterministic collation is involved",
    };
    format!(
        "none of its key columns ({}) is compared with `=` to a value of its type, or joined to rows \
         that are{collation}. After adding an index, call `watch` again",
        keys.join(", ")
    )
}
