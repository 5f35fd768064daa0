//! The reads of the workload, which note what they saw and how.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::Duration;

use seawall::Status;

use crate::caches::{self, cache_of, siblings};
use crate::client::Client;
use crate::derived::{self, Derived};
use crate::history::{Answer, Event, Kind, Read, Seen, Span, Value};

/// How a call went, apart from its answer.
#[derive(Clone, Copy)]
struct Call {
    span: Span,
    has_waited: bool,
    fresh_for: Option<Duration>,
    from_backend: bool,
}

impl Client {
    /// Only some calls are `observed`, since that keeps them off the fast path.
    async fn watch<T>(
        &self,
        observed: bool,
        mut call: Pin<&mut (dyn Future<Output = T> + Send)>,
    ) -> (T, Call) {
        let (began, mut polls) = (self.world.now(), 0);
        let counted = poll_fn(|context| {
            polls += 1;
            call.as_mut().poll(context)
        });
        let (output, seen) = match observed {
            true => seawall::observe(counted).await,
            false => (counted.await, Vec::new()),
        };
        let fresh = seen.first().filter(|it| it.status == Status::Hit || !it.fresh_for.is_zero());
        let (span, fresh_for) =
            (Span { began, ended: self.world.now() }, fresh.map(|it| it.fresh_for));
        (output, Call { span, has_waited: polls > 1, fresh_for, from_backend: false })
    }

    pub(crate) async fn get(&self, row: usize) {
        if let (Ok(value), call) = self.watch(self.happens(30), pin!(caches::get(self, row))).await
        {
            self.note_reads(call, &[(row, value)], Seen::Itself).await;
        }
    }

    pub(crate) async fn peek(&self, row: usize) {
        if let (Some(value), call) = self.watch(false, pin!(cache_of(self, row).peek(&row))).await {
            let call = Call { from_backend: self.sees_backend, ..call };
            self.note_reads(call, &[(row, value)], Seen::Itself).await;
        }
    }

    pub(crate) async fn get_many(&self, row: usize) {
        let mut rows: Vec<_> = siblings(row).filter(|it| *it == row || self.happens(60)).collect();
        self.random.lock().shuffle(&mut rows);
        if let (Ok(values), call) = self.watch(false, pin!(caches::get_many(self, &rows))).await {
            let rows: Vec<_> = rows.iter().map(|row| (*row, values.get(row).copied())).collect();
            self.note_reads(call, &rows, Seen::Itself).await;
        }
    }

    pub(crate) async fn get_derived(&self, kind: Kind, row: usize) {
        let in_batch = kind == Kind::Page && self.happens(50);
        let get = pin!(derived::get(self, kind, row, in_batch));
        let (values, call) = self.watch(!in_batch && self.happens(30), get).await;
        for value in values.into_iter().flatten() {
            self.note_derived(call, kind, value).await;
        }
    }

    pub(crate) async fn peek_derived(&self, kind: Kind, row: usize) {
        let peek = pin!(derived::cache_of(kind).peek(&row));
        if let (Some(Some(value)), call) = self.watch(false, peek).await {
            let from_backend = self.sees_backend && kind != Kind::Private;
            self.note_derived(Call { from_backend, ..call }, kind, value).await;
        }
    }

    async fn note_derived(&self, call: Call, kind: Kind, value: Derived) {
        let Derived { rows, made_at, lacks_input } = value;
        self.note_reads(call, &rows, Seen::In { kind, key: rows[0].0, made_at, lacks_input }).await;
    }

    async fn note_reads(&self, call: Call, rows: &[(usize, Option<Value>)], seen: Seen) {
        let Call { span, has_waited, fresh_for, from_backend } = call;
        let versions = self.world.versions().await;
        for &(row, value) in rows {
            let has_written = self.transaction.is_some_and(|open| open.written == Some(row));
            let read = Read {
                process: self.process,
                row,
                span,
                answer: value.map_or(Answer::Absent(versions[row]), Answer::Value),
                seen,
                has_waited,
                fresh_for,
                from_backend,
                in_transaction: self.transaction.is_some(),
                own_write: has_written.then(|| versions[row] + 1),
            };
            self.world.record(Event::Read(read));
        }
    }
}
