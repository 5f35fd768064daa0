//! How far one run of a server has been read, and the changes that wait for a visible marker.

use std::sync::Arc;

use cache_core::database::Feed;

use super::batch::Batch;
use super::decoder::Decoder;
use super::marker::{Checkpoint, MarkerWrite};
use crate::binlog::{Binlog, Bookmark, Next};
use crate::definitions::Definitions;
use crate::error::Error;
use crate::server::Run;

pub(super) struct Cursor {
    pub run: Run,
    /// Where a new connection goes on.
    pub bookmark: Option<Bookmark>,
    /// The last marker that has been read.
    pub marker: u64,
    /// That marker, with its place.
    pub checkpoint: Option<Checkpoint>,
    /// The last marker that has been found in its table.
    pub visible: u64,
    pub definitions: Arc<Definitions>,
    /// They were read after this marker was visible, so they have every change from before it.
    defined_at: u64,
    decoder: Decoder,
    /// The changes before `marker`, until that is known to be visible.
    closed: Option<Batch>,
    /// Those after it, and any before it that wait for new definitions.
    open: Batch,
}

impl Cursor {
    /// For a binlog that is read from after `marker`.
    pub fn new(
        run: Run,
        decoder: Decoder,
        marker: u64,
        definitions: Arc<Definitions>,
        defined_at: u64,
    ) -> Self {
        let open = Batch::default();
        Self {
            run,
            bookmark: None,
            marker,
            checkpoint: None,
            visible: 0,
            definitions,
            defined_at,
            decoder,
            closed: None,
            open,
        }
    }

    /// Reads one event. It applies what has become known to be visible, so memory stays bounded.
    pub async fn advance(&mut self, binlog: &mut Binlog, feed: &Feed) -> Result<(), Error> {
        let write = match binlog.next().await? {
            Next::Event(event) => {
                self.decoder.decode(&event, &self.definitions.catalog, &mut self.open)
            }
            Next::Gap => {
                self.open.add_unknown();
                None
            }
            Next::Nothing => None,
        };
        self.bookmark = binlog.bookmark;
        if let Some(MarkerWrite { before, after: marker }) =
            write.filter(|it| it.after > self.marker)
        {
            // It reports a gap, or its table was written past the binlog, and others may have been too.
            if before != Some(self.marker) {
                self.open.add_unknown();
            }
            // Its writer had the row's lock, which the last one gave up only once it was visible.
            self.apply_closed(feed);
            self.marker = marker;
            self.checkpoint = self.bookmark.map(|bookmark| Checkpoint { marker, bookmark });
            if !self.open.changes_catalog || marker <= self.defined_at {
                self.closed = Some(std::mem::take(&mut self.open));
            }
        }
        Ok(())
    }

    /// The next marker is to be followed by a new reading of the catalog.
    pub fn ask_for_definitions(&mut self) {
        self.open.changes_catalog = true;
    }

    /// The least marker that must be visible before all that has been read can be applied, if the
    /// one that was `stored` before the reading won't do.
    pub fn needed_marker(&self, stored: u64) -> Option<u64> {
        // The table and the binlog disagree, as after a reset. The next marker will show that.
        let is_out_of_step = !(self.visible..=self.marker).contains(&stored);
        if is_out_of_step || !self.open.is_empty() {
            Some(self.marker.max(stored).saturating_add(1))
        } else {
            let has_changes = self.closed.as_ref().is_some_and(|it| !it.is_empty());
            (has_changes && stored < self.marker).then_some(self.marker)
        }
    }

    /// Call it once `marker` is visible, or none is needed.
    pub fn apply_closed(&mut self, feed: &Feed) {
        if let Some(batch) = self.closed.take() {
            batch.apply(feed, self.marker);
        }
    }

    pub fn needs_definitions(&self) -> bool {
        self.open.changes_catalog
    }

    /// Takes definitions that were read after `marker` was visible, when no event has been read since.
    pub fn redefine(&mut self, definitions: Arc<Definitions>, feed: &Feed) {
        let mut batch = std::mem::take(&mut self.open);
        // The events of a new or altered table were passed over, or read by its old definition.
        let known = &self.definitions.catalog.relations;
        let all = definitions.catalog.relations.iter();
        let new = all.filter(|(name, it)| {
            known
                .get(*name)
                .is_none_or(|old| old.id != it.id || old.is_followed() != it.is_followed())
        });
        batch.add_whole(new.map(|(_, relation)| relation.id));
        feed.set_tables(&definitions.catalog.tables());
        batch.apply(feed, self.marker);
        self.definitions = definitions;
        self.defined_at = self.marker;
    }
}
