//! Reads the binlog event by event, and keeps track of where it is.

use std::panic::AssertUnwindSafe;

use cache_sql::polling::{LONGEST_ROUND_TRIP, in_time};
use futures_util::{FutureExt, StreamExt};
use mysql_async::BinlogStream;
use mysql_async::binlog::EventType::{self, *};
use mysql_async::binlog::events::{Event, RotateEvent, TransactionPayloadEvent};
use tokio::time::timeout;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::connect::{Source, failed};
use super::position::{Bookmark, Position, split_file_name};
use crate::error::Error;

const HEARTBEAT_V2: u8 = 41;
const NOT_UNPACKED: &str = "a transaction could not be unpacked";

pub(crate) struct Binlog {
    stream: BinlogStream,
    /// The end of the last event.
    pub position: Position,
    /// The last commit that has been read in full.
    pub bookmark: Option<Bookmark>,
    /// Before that, the driver can't tell an event's checksum from its end.
    has_format: bool,
    /// The compressed transaction that is being read, and how many of its bytes are left.
    payload: Option<(Bookmark, u64)>,
}

pub(crate) enum Next {
    Event(Event),
    /// A file has ended without naming the next, as at a crash. Changes may be missing.
    Gap,
    Nothing,
}

fn broken(what: &str) -> Error {
    Error::Binlog(what.to_owned())
}

impl Binlog {
    pub async fn open(source: &Source<'_>, position: Position) -> Result<Self, Error> {
        let stream = in_time(source.stream_from(position)).await?;
        Ok(Self { stream, position, bookmark: None, has_format: false, payload: None })
    }

    /// Goes on after a commit. `None` if that is no longer in its place, as after a purge or a reset.
    pub async fn resume(source: &Source<'_>, bookmark: Bookmark) -> Result<Option<Self>, Error> {
        let mut binlog = Self::open(source, bookmark.start).await?;
        while binlog.position == bookmark.start || binlog.payload.is_some() {
            // What is there now need not be the start of an event.
            if binlog.next().await.is_err() {
                return Ok(None);
            }
        }
        Ok((binlog.bookmark == Some(bookmark)).then_some(binlog))
    }

    pub fn has_reached(&self, end: Position) -> bool {
        self.position >= end && self.payload.is_none()
    }

    /// Call it only when an event is known to be on its way.
    pub async fn next(&mut self) -> Result<Next, Error> {
        // The driver panics on some events that are cut short.
        let next = AssertUnwindSafe(self.stream.next()).catch_unwind();
        let next = match self.payload {
            // The driver has these in memory. One that it can't unpack, it passes over in silence.
            Some(_) => next.now_or_never().ok_or_else(|| broken(NOT_UNPACKED))?,
            None => timeout(LONGEST_ROUND_TRIP, next)
                .await
                .map_err(|_| broken("the server is silent"))?,
        };
        let next = next.map_err(|_| broken("an event is malformed"))?;
        self.pass(next.ok_or_else(|| broken("the server has closed it"))?.map_err(failed)?)
    }

    fn pass(&mut self, event: Event) -> Result<Next, Error> {
        let header = event.header();
        if let Some((bookmark, left)) = self.payload {
            let left = left.checked_sub(header.event_size().into());
            let left = left.ok_or_else(|| broken(NOT_UNPACKED))?;
            self.payload = (left > 0).then_some((bookmark, left));
            if left == 0 {
                self.bookmark = Some(bookmark);
            }
            return Ok(Next::Event(event));
        }
        let kind: Option<EventType> = header.event_type().ok();
        if kind == Some(HEARTBEAT_EVENT) || header.event_type_raw() == HEARTBEAT_V2 {
            return Ok(Next::Nothing);
        } else if kind == Some(ROTATE_EVENT) {
            return self.rotate(&event);
        }
        // An event that is in no file has no position. Others have only its low 32 bits.
        if header.log_pos() != 0 {
            let advance = header.log_pos().wrapping_sub(self.position.offset as u32);
            self.position.offset += u64::from(advance);
        }
        match kind {
            Some(FORMAT_DESCRIPTION_EVENT) => self.has_format = true,
            Some(XID_EVENT) => self.bookmark = Some(self.bookmark_of(&event)),
            Some(TRANSACTION_PAYLOAD_EVENT) => {
                let payload: TransactionPayloadEvent<'_> =
                    event.read_event().map_err(|error| failed(error.into()))?;
                self.payload = Some((self.bookmark_of(&event), payload.uncompressed_size()));
                return Ok(Next::Nothing);
            }
            _ => {}
        }
        Ok(Next::Event(event))
    }

    /// A file's last event names the next file. The server also makes one up as it opens each file.
    fn rotate(&mut self, event: &Event) -> Result<Next, Error> {
        if !self.has_format {
            return Ok(Next::Nothing);
        }
        let rotate: RotateEvent<'_> = event.read_event().map_err(|error| failed(error.into()))?;
        let file = split_file_name(&rotate.name()).map(|(_, file)| file);
        let file = file.ok_or_else(|| broken("a file's name has no number"))?;
        let next = Position { file, offset: rotate.position() };
        let is_gap = event.header().log_pos() == 0 && next != self.position;
        self.position = next;
        Ok(if is_gap { Next::Gap } else { Next::Nothing })
    }

    /// A commit has its time and its transaction's number, which a reset doesn't bring back.
    fn bookmark_of(&self, event: &Event) -> Bookmark {
        let header = event.header();
        let offset = self.position.offset.saturating_sub(header.event_size().into());
        let digest = xxh3_64_with_seed(event.data(), header.timestamp().into());
        Bookmark { start: Position { offset, ..self.position }, digest }
    }
}
