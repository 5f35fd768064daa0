//! Chooses for each scan of a table the key values that all rows have which can matter to it.
//!
//! They come from the statement's own values, or from a column of a scan that is bounded already.
//! That is a **chain**, as from a shop to its owner. A probe reads a chain's values before the
//! statement runs. Scans are known by their places, `C` is a column, and `V` a value in the statement.
#![allow(missing_docs)]

use std::collections::BTreeSet;

/// A chain from more rows than this gives the whole table.
pub const MOST_CHAINED_ROWS: usize = 256;
/// So does a scan for more values than this.
pub const MOST_VALUES: usize = 2_048;

pub trait BoundColumn: Clone {
    fn name(&self) -> &str;
    /// 0 if it is unique, 1 if it ends a unique index, and else 2. A lower one has fewer rows to a value.
    fn rank(&self) -> u8;
    /// Whether a probe may name it.
    fn is_readable(&self) -> bool;
}

/// What a statement asks of its rows, as far as equalities of type `E` tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition<E> {
    And(Vec<Self>),
    Or(Vec<Self>),
    Equal(E),
    Other,
}

/// A row meets it if it meets any of its terms.
pub type Bound<C, V> = Vec<Term<C, V>>;

#[derive(Clone)]
pub struct Term<C, V> {
    pub column: C,
    /// The column's place among the table's key columns.
    pub place: usize,
    pub values: Values<C, V>,
}

#[derive(Clone)]
pub enum Values<C, V> {
    Given(V),
    /// Those of a column of another scan.
    Chained(usize, C),
}

pub struct Bounded<C, V> {
    pub scan: usize,
    pub chosen: Bound<C, V>,
    /// Every bound that needs no chain. They narrow a probe, and let it use an index.
    pub direct: Vec<Bound<C, V>>,
}

impl<C, V> Term<C, V> {
    fn source(&self) -> Option<usize> {
        if let Values::Chained(scan, _) = self.values { Some(scan) } else { None }
    }
}

/// Lower for a bound that is likely to have fewer rows.
fn cost<C: BoundColumn, V>(bound: &Bound<C, V>) -> (u8, bool, usize) {
    let rank = bound.iter().map(|term| term.column.rank()).max().unwrap_or_default();
    (rank, bound.iter().any(|term| term.source().is_some()), bound.len())
}

impl<E> Condition<E> {
    /// The bounds that it sets to one scan. `bounds_of` gives those of an equality.
    pub fn bounds<'a, C: BoundColumn, V>(
        &'a self,
        bounds_of: &impl Fn(&'a E) -> Vec<Bound<C, V>>,
    ) -> Vec<Bound<C, V>> {
        match self {
            Self::And(all) => all.iter().flat_map(|it| it.bounds(bounds_of)).collect(),
            Self::Or(any) => {
                let best = any.iter().map(|it| it.bounds(bounds_of).into_iter().min_by_key(cost));
                let best: Option<Vec<_>> = best.collect();
                best.map(|bounds| bounds.into_iter().flatten().collect()).into_iter().collect()
            }
            Self::Equal(equality) => bounds_of(equality),
            Self::Other => Vec::new(),
        }
    }
}

/// The scans that have a bound, each after those that it is chained to. `candidates` has each scan's
/// bounds, and `can_probe` says whether a probe sees at least the rows that a scan does.
pub fn choose<C: BoundColumn, V: Clone>(
    mut candidates: Vec<Vec<Bound<C, V>>>,
    can_probe: impl Fn(usize) -> bool,
) -> Vec<Bounded<C, V>> {
    let mut bounded: Vec<Bounded<C, V>> = Vec::new();
    let mut sources = BTreeSet::new();
    loop {
        let is_ready = |bound: &&Bound<C, V>| {
            bound.iter().filter_map(Term::source).all(|source| sources.contains(&source))
        };
        let ready = candidates.iter().enumerate().flat_map(|(scan, bounds)| {
            bounds.iter().filter(is_ready).map(move |bound| (scan, bound))
        });
        let Some((scan, chosen)) = ready.min_by_key(|(_, bound)| cost(bound)) else {
            return bounded;
        };
        let chosen = chosen.clone();
        if chosen.iter().all(|term| term.column.is_readable()) && can_probe(scan) {
            sources.insert(scan);
        }
        let mut direct = std::mem::take(&mut candidates[scan]);
        direct.retain(|bound| {
            bound.iter().all(|it| it.source().is_none() && it.column.is_readable())
        });
        bounded.push(Bounded { scan, chosen, direct });
    }
}

impl<C: BoundColumn, V> Bounded<C, V> {
    /// The scans among `all` that it is chained to, at any depth.
    pub fn sources(&self, all: &[Self]) -> BTreeSet<usize> {
        let mut sources: BTreeSet<_> = self.chosen.iter().filter_map(Term::source).collect();
        for earlier in all.iter().rev() {
            if sources.contains(&earlier.scan) {
                sources.extend(earlier.chosen.iter().filter_map(Term::source));
            }
        }
        sources
    }

    /// The names of its columns that any of `all` are chained to.
    pub fn chained_columns<'a>(&self, all: &'a [Self]) -> Vec<&'a str> {
        let terms = all.iter().flat_map(|it| &it.chosen);
        let names = terms.filter_map(|term| match &term.values {
            Values::Chained(scan, column) if *scan == self.scan => Some(column.name()),
            _ => None,
        });
        Vec::from_iter(BTreeSet::from_iter(names))
    }

    /// The end of a probe's query for its rows, which gives one more than a chain may have. `test`
    /// writes a term as SQL.
    pub fn filter_sql(&self, mut test: impl FnMut(&Term<C, V>) -> String) -> String {
        let filter = |bound: &Bound<C, V>| {
            format!("({})", bound.iter().map(&mut test).collect::<Vec<_>>().join(" OR "))
        };
        let filters = BTreeSet::from_iter(self.direct.iter().chain([&self.chosen]).map(filter));
        format!("WHERE {} LIMIT {}", Vec::from_iter(filters).join(" AND "), MOST_CHAINED_ROWS + 1)
    }

    /// For a person. `given` writes what follows a column's name, and `table` names a scan.
    pub fn describe<'a>(
        &self,
        given: impl Fn(&V) -> String,
        table: impl Fn(usize) -> &'a str,
    ) -> String {
        let describe = |Term { column, values, .. }: &Term<C, V>| match values {
            Values::Given(value) => format!("{} {}", column.name(), given(value)),
            Values::Chained(scan, source) => {
                format!("{} = {}.{}", column.name(), table(*scan), source.name())
            }
        };
        self.chosen.iter().map(describe).collect::<Vec<_>>().join(" or ")
    }
}
