//! A history, sorted by row and by kind of event.

use std::time::Duration;

use super::Bounds;
use super::timing::Timing;
use crate::caches::ROWS;
use crate::history::{Event, Invalidation, KINDS, Kind, Load, Read, Seen, Span};
use crate::policies::Lifetimes;

#[derive(Default)]
pub struct Row {
    pub lifetimes: Lifetimes,
    pub reads: Vec<Read>,
    pub invalidations: Vec<Invalidation>,
    /// By their start, failed ones too.
    pub loads: Vec<Load>,
    /// The same for each kind of derived value that has this row as its key.
    pub derived_loads: [Vec<Load>; KINDS.len()],
    /// When an invalidation or a refresh may have ended its entry.
    pub changes: Vec<Span>,
    /// The calls that were cancelled, which may have cut a store short.
    pub given_up: Vec<Span>,
    /// Under `idle`: each call, and whether it is sure to have been a read.
    pub calls: Vec<(Span, bool)>,
}

/// A time in which no call of a process reached the backend.
pub struct Outage {
    pub process: u32,
    pub span: Span,
    pub keeps_copies: bool,
}

/// Whom each struck, and when. `None` is every process.
#[derive(Default)]
pub struct Faults(pub Vec<(Option<u32>, Span)>);

impl Faults {
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.iter().map(|(_, span)| *span)
    }

    pub fn of(&self, process: u32) -> impl Iterator<Item = Span> {
        let own = self.0.iter().filter(move |(who, _)| who.is_none_or(|it| it == process));
        own.map(|(_, span)| *span)
    }

    pub fn struck(&self, process: u32, from: Duration, to: Duration) -> bool {
        self.of(process).any(|span| span.overlaps(from, to))
    }
}

pub struct Sorted {
    pub bounds: Bounds,
    pub timing: Timing,
    pub rows: Vec<Row>,
    kinds: [Lifetimes; KINDS.len()],
    pub deaf: Faults,
    pub cut: Faults,
    pub outages: Vec<Outage>,
    pub delivered: Vec<(u32, Duration)>,
    pub losses: Vec<Span>,
    pub starts: Vec<(u32, Duration)>,
    /// What each lost, in the order in which they came.
    pub rollbacks: Vec<Span>,
}

impl Sorted {
    pub fn new(history: &[Event], bounds: Bounds) -> Self {
        let row = |index| Row { lifetimes: Lifetimes::of_row(index), ..Row::default() };
        let mut run = Self {
            bounds,
            timing: Timing::new(history, bounds),
            rows: (0..ROWS).map(row).collect(),
            kinds: KINDS.map(Lifetimes::of_kind),
            deaf: Faults::default(),
            cut: Faults::default(),
            outages: Vec::new(),
            delivered: Vec::new(),
            losses: Vec::new(),
            starts: Vec::new(),
            rollbacks: Vec::new(),
        };
        history.iter().for_each(|event| run.add(*event));
        for row in &mut run.rows {
            row.calls.sort_by_key(|(span, _)| span.began);
            for loads in row.derived_loads.iter_mut().chain([&mut row.loads]) {
                loads.sort_by_key(|load| load.span.began);
            }
        }
        run
    }

    fn add(&mut self, event: Event) {
        let rows = &mut self.rows;
        match event {
            Event::Read(read) => rows[read.row].reads.push(read),
            Event::Invalidation(it) => {
                rows[it.row].invalidations.push(it);
                // One that is not confirmed may be repeated much later.
                let ended = if it.confirmed { it.span.ended } else { Duration::MAX };
                rows[it.row].changes.push(Span { ended, ..it.span });
            }
            Event::Load(load) => rows[load.row].loads.push(load),
            Event::DerivedLoad(kind, load) => {
                rows[load.row].derived_loads[kind as usize].push(load)
            }
            Event::GaveUp { row, span, .. } => rows[row].given_up.push(span),
            Event::Call { row, span, counts } => rows[row].calls.push((span, counts)),
            Event::Refresh { row, span, .. } => rows[row].changes.push(span),
            Event::Delivered { process, at } => self.delivered.push((process, at)),
            Event::Deaf { process, span } => self.deaf.0.push((process, span)),
            Event::Cut { process, span } => self.cut.0.push((process, span)),
            Event::Severed { process, span, keeps_copies } => {
                self.outages.push(Outage { process, span, keeps_copies });
            }
            Event::Loss { at } => self.losses.push(Span { began: at, ended: at }),
            Event::Started { process, at } => self.starts.push((process, at)),
            Event::RolledBack(lost) => self.rollbacks.push(lost),
            Event::Repeats(span) => rows.iter_mut().for_each(|row| row.changes.push(span)),
            Event::Link { .. } => {}
        }
    }

    pub fn of_kind(&self, kind: Kind) -> &Lifetimes {
        &self.kinds[kind as usize]
    }

    /// Those of the cache that was called.
    pub fn of_read(&self, read: &Read) -> &Lifetimes {
        match read.seen {
            Seen::Itself => &self.rows[read.row].lifetimes,
            Seen::In { kind, .. } => self.of_kind(kind),
        }
    }
}
