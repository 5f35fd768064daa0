//! Writes requests to an open socket, merging reads into `MGET`s, and matches the replies to them
//! in order.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use bytes::{Buf, BytesMut};
use cache_core::backend::BackendError;
use redis::Value;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;

use super::request::{Answer, Commands, Get, Request};
use crate::clock::Clock;
use crate::cutoffs::{STAMP_BYTES, Stamp};
use crate::dial::Stream;
use crate::error::{Fault, unavailable};
use crate::reply::Reply;
use crate::resp::{self, Limits, ParseError};
use crate::traffic::{LARGE, TrafficClasses};

/// The most bytes of replies that may be pending. It bounds the server's output buffer.
const WINDOW: usize = 16 << 20;
/// The most reads in one `MGET`. Small groups let the server and this process work at the same
/// time.
pub(super) const MOST_MERGED: usize = 128;
/// A server that can answer sooner than this is near.
const NEAR: Duration = Duration::from_micros(500);
/// The server counts as far after this many slow replies in a row. One is not enough: a busy
/// machine makes some replies slow, and that is when merging matters most.
const FAR_AFTER: u8 = 32;
/// A server that can answer sooner than this is on the same host.
pub(super) const IMMINENT: Duration = Duration::from_micros(100);
pub(super) const LONGEST_GATHERING: Duration = Duration::from_millis(1);
/// A reply that takes longer than this, and this for each of its bytes, counts as silence.
const SLOW_START: Duration = Duration::from_secs(2);
const SLOWEST_BYTE: Duration = Duration::from_micros(10);
const BUFFER: usize = 64 << 10;

enum SentRequest {
    /// One `GET`, or one `MGET`.
    Gets(Vec<Get>),
    Commands(Commands, Vec<Reply>),
    Time(Instant),
    Stamp,
}

struct Sent {
    request: SentRequest,
    weight: usize,
    /// The offsets of its bytes among all that the connection has written.
    span: std::ops::Range<u64>,
}

pub(super) struct WireConfig {
    pub classes: Arc<TrafficClasses>,
    pub clock: Option<Arc<Clock>>,
    pub cutoffs_key: Arc<ArcSwapOption<String>>,
    /// Where a subscription's messages go.
    pub messages: Option<mpsc::Sender<Vec<u8>>>,
    pub merges_reads: bool,
    pub largest_reply: usize,
}

pub(super) struct Wire {
    stream: Stream,
    config: WireConfig,
    /// What the server said of its cut-offs, ahead of the replies that are arriving.
    stamp: Stamp,
    output: Vec<u8>,
    /// How much of `output` is written, and how many bytes came before it.
    written: usize,
    earlier_bytes: u64,
    input: BytesMut,
    /// The least length of the reply that is arriving.
    awaited_bytes: usize,
    reply_began: Option<Instant>,
    sent: VecDeque<Sent>,
    weight: usize,
    /// When the oldest request was made, or last made progress.
    pub progress_at: Instant,
    /// When a request was sent with nothing ahead of it, until the first byte of its reply.
    timed_from: Option<Instant>,
    /// How many of those timed replies in a row were slow.
    slow_replies: u8,
    /// How many in a row were not imminent.
    late_replies: u8,
    /// The driver's waker. A caller that writes polls with it, so that the driver finishes the
    /// write if the socket is full.
    pub driver: Waker,
}

fn closed(why: impl std::fmt::Display) -> Fault {
    Fault::Closed(unavailable(format!("the connection to Redis ended: {why}")))
}

impl Wire {
    pub fn new(stream: Stream, config: WireConfig) -> Self {
        Self {
            stream,
            config,
            stamp: Stamp::Unknown,
            output: Vec::new(),
            written: 0,
            earlier_bytes: 0,
            input: BytesMut::new(),
            awaited_bytes: 0,
            reply_began: None,
            sent: VecDeque::new(),
            weight: 0,
            progress_at: Instant::now(),
            timed_from: None,
            slow_replies: FAR_AFTER,
            late_replies: FAR_AFTER,
            driver: Waker::noop().clone(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.sent.is_empty()
    }

    /// Whether the server is near, and no reply from it is overdue.
    pub fn expects_reply_soon(&self, now: Instant) -> bool {
        self.slow_replies < FAR_AFTER
            && (self.is_idle() || now - self.progress_at < LONGEST_GATHERING)
    }

    pub fn answers_at_once(&self) -> bool {
        self.late_replies < FAR_AFTER / 8 && self.stream.plain_socket().is_some()
    }

    /// Whether just one read of one key awaits its reply.
    pub fn has_lone_request(&self) -> bool {
        let mut requests = self.sent.iter().filter(|it| it.weight > 0).map(|it| &it.request);
        matches!((requests.next(), requests.next()), (Some(SentRequest::Gets(gets)), None) if gets.len() == 1)
    }

    /// The size of the oldest request that has no reply.
    pub fn oldest_bytes(&self) -> u64 {
        self.sent.front().map_or(0, |sent| sent.span.end - sent.span.start)
    }

    /// Whether a large request or reply is on its way, which may fill the network.
    pub fn has_large_transfer(&self) -> bool {
        self.awaited_bytes >= LARGE || self.weight >= WINDOW / 16
    }

    /// Whether the socket is full for now. Requests then stay in the queue, where they are not yet
    /// encoded.
    pub fn is_blocked(&self) -> bool {
        self.output.len() - self.written >= BUFFER
    }

    /// Moves as many of `waiting` to `taken` as there is room for.
    pub fn choose(&self, waiting: &mut VecDeque<Request>, taken: &mut Vec<Request>) {
        let mut weight = self.weight;
        if self.is_blocked() {
            return;
        }
        while weight < WINDOW.min(self.weight + WINDOW / 16)
            && let Some(request) = waiting.pop_front()
        {
            weight += request.weight(&self.config.classes);
            taken.push(request);
        }
        if waiting.is_empty() {
            waiting.shrink_to(1024);
        }
    }

    pub fn push(&mut self, requests: impl Iterator<Item = Request>, now: Instant) {
        // Drop what is written, since on a slow link the output may never be empty.
        if self.written >= BUFFER {
            self.output.drain(..self.written);
            self.earlier_bytes += std::mem::take(&mut self.written) as u64;
        }
        if self.sent.is_empty() {
            self.progress_at = now;
            self.timed_from = Some(now);
        }
        if self.config.clock.as_ref().is_some_and(|clock| clock.claim_sampling(now)) {
            self.append(SentRequest::Time(now), 0, |output, _| {
                output.extend(b"*1\r\n$4\r\nTIME\r\n")
            });
        }
        let mut gets = Vec::new();
        let mut requests = requests.filter(|request| !request.is_cancelled()).peekable();
        if requests.peek().is_some() {
            self.push_stamp();
        }
        for request in requests {
            let is_alone =
                !self.config.merges_reads || request.weight(&self.config.classes) >= LARGE;
            match request {
                Request::Get(get) => {
                    gets.push(get);
                    if is_alone || gets.len() == MOST_MERGED {
                        self.push_gets(std::mem::take(&mut gets));
                    }
                }
                Request::Commands(commands) => self.push_commands(commands),
            }
        }
        if !gets.is_empty() {
            self.push_gets(gets);
        }
    }

    /// It comes first. If it came after a read, a sweep could end between the two.
    fn push_stamp(&mut self) {
        let Some(key) = &*self.config.cutoffs_key.load() else {
            self.stamp = Stamp::Unknown;
            return;
        };
        self.append(SentRequest::Stamp, 0, |output, _| {
            resp::write_header(output, b'*', 4);
            for word in ["GETRANGE", key, "0", itoa::Buffer::new().format(STAMP_BYTES - 1)] {
                resp::write_string(output, word.as_bytes());
            }
        });
    }

    fn push_gets(&mut self, gets: Vec<Get>) {
        let weight = gets.iter().map(|get| self.config.classes.get(get.class).read_weight()).sum();
        self.append(SentRequest::Gets(gets), weight, |output, request| {
            let SentRequest::Gets(gets) = request else { return };
            resp::write_header(output, b'*', gets.len() + 1);
            resp::write_string(output, if gets.len() == 1 { b"GET" } else { b"MGET" });
            gets.iter().for_each(|get| resp::write_string(output, &get.key));
        });
    }

    fn push_commands(&mut self, commands: Commands) {
        let weight = commands.weight;
        let replies = Vec::with_capacity(commands.commands.count());
        self.append(SentRequest::Commands(commands, replies), weight, |output, request| {
            let SentRequest::Commands(Commands { commands, .. }, _) = request else { return };
            commands.write(output);
        });
    }

    fn append(
        &mut self,
        request: SentRequest,
        weight: usize,
        write: impl FnOnce(&mut Vec<u8>, &SentRequest),
    ) {
        let start = self.earlier_bytes + self.output.len() as u64;
        write(&mut self.output, &request);
        let span = start..self.earlier_bytes + self.output.len() as u64;
        self.weight += weight;
        self.sent.push_back(Sent { request, weight, span });
    }

    /// Ready once all that was pushed is written.
    pub fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        while self.written < self.output.len() {
            let unwritten = &self.output[self.written..];
            let count = ready!(Pin::new(&mut self.stream).poll_write(context, unwritten));
            let count = count.map_err(closed)?;
            if count == 0 {
                return Poll::Ready(Err(closed(io::ErrorKind::WriteZero)));
            }
            // Only writing a large oldest request counts as progress. The socket takes small and
            // later requests even when the server is frozen.
            let position = self.earlier_bytes + self.written as u64;
            if self.oldest_bytes() >= LARGE as u64 && position < self.sent[0].span.end {
                self.progress_at = Instant::now();
            }
            self.written += count;
        }
        self.earlier_bytes += std::mem::take(&mut self.written) as u64;
        self.output.clear();
        self.output.shrink_to(4 * BUFFER);
        Pin::new(&mut self.stream).poll_flush(context).map_err(closed)
    }

    /// Reads once, and adds the replies that are whole to `answers`.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        answers: &mut Vec<Answer>,
    ) -> Poll<Result<(), Fault>> {
        let missing = self.awaited_bytes.saturating_sub(self.input.len());
        self.input.reserve(missing.clamp(BUFFER / 2, WINDOW));
        let read = ready!(pin!(self.stream.read_buf(&mut self.input)).poll(context));
        if read.map_err(closed)? == 0 {
            return Poll::Ready(Err(closed("the server closed it")));
        }
        Poll::Ready(self.take_replies(answers))
    }

    /// As [`Wire::poll_read`], without the reactor. It leaves an error of the socket to the driver.
    pub fn read_now(&mut self, answers: &mut Vec<Answer>) -> Result<(), Fault> {
        let mut bytes = [0; 4096];
        match self.stream.plain_socket().map(|socket| (&*socket).read(&mut bytes)) {
            Some(Ok(count @ 1..)) => {
                self.input.extend_from_slice(&bytes[..count]);
                self.take_replies(answers)
            }
            _ => Ok(()),
        }
    }

    fn take_replies(&mut self, answers: &mut Vec<Answer>) -> Result<(), Fault> {
        let read_at = Instant::now();
        if let Some(sent_at) = self.timed_from.take() {
            let count =
                |run: u8, limit| if read_at - sent_at < limit { 0 } else { run.saturating_add(1) };
            self.slow_replies = count(self.slow_replies, NEAR);
            self.late_replies = count(self.late_replies, IMMINENT);
        }
        let now = self.config.clock.as_ref().map_or(0, |clock| clock.at(read_at));
        let mut reply_began = self.reply_began.take().unwrap_or(read_at);
        while self.input.len() >= self.awaited_bytes.max(1) {
            match resp::parse(&self.input, self.limits()) {
                Ok((frame, length)) => {
                    self.input.advance(length);
                    self.awaited_bytes = 0;
                    reply_began = read_at;
                    // The buffer grew for this reply, and would keep that size.
                    if length > 4 * BUFFER && self.input.len() < BUFFER {
                        self.input = BytesMut::from(&self.input[..]);
                    }
                    self.receive(Reply { cutoffs: self.stamp, ..Reply::new(frame, now) }, answers)?;
                }
                Err(ParseError::Incomplete(least)) => self.awaited_bytes = least,
                Err(ParseError::Malformed) => {
                    return Err(closed("a reply was malformed"));
                }
                Err(ParseError::TooLarge) => return Err(self.too_large()),
            }
        }
        self.reply_began = (!self.input.is_empty()).then_some(reply_began);
        let due = reply_began + SLOW_START + SLOWEST_BYTE * self.input.len().min(1 << 30) as u32;
        self.progress_at = read_at.min(due).max(self.progress_at);
        Ok(())
    }

    fn limits(&self) -> Limits {
        let items = match self.sent.front().map(|sent| &sent.request) {
            Some(SentRequest::Gets(gets)) => gets.len(),
            _ => resp::MOST_ITEMS,
        };
        Limits { bytes: self.config.largest_reply, items }
    }

    /// If many large values came together, their second attempts each get a reply of their own.
    fn too_large(&self) -> Fault {
        if let Some(SentRequest::Gets(gets)) = self.sent.front().map(|sent| &sent.request) {
            gets.iter().for_each(|get| self.config.classes.get(get.class).note_value(LARGE));
        }
        let limit = self.config.largest_reply >> 20;
        let why = format!("a reply has more items than were asked for, or over {limit} MiB");
        Fault::Closed(BackendError::Refused(why))
    }

    fn receive(&mut self, mut reply: Reply, answers: &mut Vec<Answer>) -> Result<(), Fault> {
        if let (Some(messages), Ok(Value::Array(parts))) = (&self.config.messages, &mut reply.value)
            && let [Value::BulkString(kind), _, Value::BulkString(text)] = &mut parts[..]
            && kind.ends_with(b"message")
        {
            return messages.try_send(std::mem::take(text)).map_err(|_| closed("too many notices"));
        }
        // The login has expired, and a new connection gets a new one.
        if let Some(error) = reply.error().filter(|it| matches!(it.code(), "NOAUTH")) {
            return Err(Fault::Closed(error.to_error()));
        }
        let unasked =
            || reply.error().map_or(closed("a reply came unasked"), |it| closed(it.redacted()));
        let Some(oldest) = self.sent.front_mut() else { return Err(unasked()) };
        if let SentRequest::Commands(Commands { commands, .. }, replies) = &mut oldest.request
            && replies.len() + 1 < commands.count()
        {
            replies.push(reply);
            return Ok(());
        }
        let Some(Sent { request, weight, .. }) = self.sent.pop_front() else { return Ok(()) };
        self.weight -= weight;
        match request {
            SentRequest::Gets(gets) => self.receive_gets(gets, reply, answers),
            SentRequest::Commands(commands, mut replies) => {
                replies.push(reply);
                answers.push(Answer::Commands(commands, replies));
            }
            SentRequest::Stamp => {
                self.stamp = reply
                    .into_text()
                    .map_or(Stamp::Unknown, |text| Stamp::parse(&text.unwrap_or_default()));
            }
            SentRequest::Time(sent_at) => {
                if let (Some(clock), Ok(time)) = (&self.config.clock, reply.value) {
                    clock.sample(time, sent_at, Instant::now());
                }
            }
        }
        Ok(())
    }

    fn receive_gets(&mut self, mut gets: Vec<Get>, reply: Reply, answers: &mut Vec<Answer>) {
        let Reply { now, cutoffs, .. } = reply;
        let classes = &self.config.classes;
        let mut answer = |get: Get, value| {
            match &value {
                Ok(Value::BulkString(text)) => classes.get(get.class).note_value(text.len()),
                Ok(_) => classes.get(get.class).note_value(0),
                Err(_) => {}
            }
            answers.push(Answer::Get(get, Reply { value, now, cutoffs }));
        };
        match reply.value {
            Ok(Value::Array(values)) if values.len() == gets.len() => {
                gets.into_iter().zip(values).for_each(|(get, value)| answer(get, Ok(value)));
            }
            value if gets.len() == 1 => answer(gets.remove(0), value),
            // Retry each key alone, since one key may have failed the whole `MGET`. Some hosts
            // refuse every `MGET` across slots, so stop merging there.
            value => {
                self.config.merges_reads &= !value.is_err_and(|error| error.code() == "CROSSSLOT");
                gets.into_iter().for_each(|get| self.push_gets(vec![get]));
            }
        }
    }

    pub fn fail(self, fault: &Fault) {
        for Sent { request, .. } in self.sent {
            match request {
                SentRequest::Gets(gets) => {
                    gets.into_iter().for_each(|get| Request::Get(get).fail(fault))
                }
                SentRequest::Commands(commands, _) => Request::Commands(commands).fail(fault),
                SentRequest::Time(_) | SentRequest::Stamp => {}
            }
        }
    }
}
