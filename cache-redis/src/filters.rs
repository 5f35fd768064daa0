//! Bloom filters, in terms of `lua/filter.lua`. A filter's key has a hash tag, so that the keys
//! that a rebuild uses are in the same Cluster slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cache_core::backend::{
    Filter, FilterHash, FilterShape, FilterStore, Presence, Result, Token, async_trait,
};
use parking_lot::RwLock;
use redis::{Cmd, cmd};

use crate::connection::Pipeline;
use crate::cutoffs::VoidUntil;
use crate::error::unexpected;
use crate::header::{millis, parse_token, token_text};
use crate::reply::Reply;
use crate::router::Router;
use crate::scripts::{FILTER, Step};
use crate::server::Via;
use crate::tokens::Tokens;
use crate::traffic::Access;

const HEADER_BYTES: usize = 64;
/// The longest that a rebuild may take. After that its unfinished filter is freed.
const REBUILD_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

fn next_of(key: &str) -> String {
    format!("{key}:next")
}

pub(crate) struct Filters {
    router: Arc<Router>,
    tokens: Tokens,
    /// The header that each filter had when it was last read.
    headers: RwLock<HashMap<String, Header>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Header {
    bits: u64,
    hashes: u64,
    token: Token,
}

impl Header {
    /// `None` unless the key holds a whole filter.
    fn parse(text: &[u8], length: u64) -> Option<Self> {
        let mut fields =
            str::from_utf8(text).ok()?.strip_prefix("sw1 bloom ")?.trim_end().split(' ');
        let bits: u64 = fields.next()?.parse().ok()?;
        let hashes: u64 = fields.next()?.parse().ok()?;
        let token = parse_token(fields.next()?.as_bytes())?;
        let is_whole =
            bits > 0 && bits.is_multiple_of(8) && length == HEADER_BYTES as u64 + bits / 8;
        (is_whole && hashes < 100).then_some(Self { bits, hashes, token })
    }

    fn positions(self, hash: FilterHash) -> impl Iterator<Item = u64> {
        let position = move |round| (hash.start + round * hash.step) % self.bits;
        (0..self.hashes).map(move |round| HEADER_BYTES as u64 * 8 + position(round))
    }
}

/// Reads a key's bits, if the filter's shape is known, and then the header. Plain reads go on while
/// writes are paused, and scripts don't.
#[derive(Clone)]
struct Lookup {
    key: Arc<str>,
    hash: FilterHash,
    known: Option<Header>,
}

impl Lookup {
    fn commands(&self) -> impl Iterator<Item = Cmd> {
        let command = |name, numbers: &[u64]| {
            let mut command = Cmd::with_capacity(4, self.key.len() + 32);
            command.arg(name).arg(&*self.key).arg(numbers);
            command
        };
        let positions = self.known.into_iter().flat_map(|header| header.positions(self.hash));
        let header = [command("STRLEN", &[]), command("GETRANGE", &[0, HEADER_BYTES as u64 - 1])];
        positions.map(move |position| command("GETBIT", &[position])).chain(header)
    }
}

impl Pipeline for Lookup {
    fn count(&self) -> usize {
        self.known.map_or(0, |header| header.hashes as usize) + 2
    }

    fn write(&self, output: &mut Vec<u8>) {
        self.commands().for_each(|command| command.write_packed_command(output));
    }
}

impl Filters {
    pub fn new(router: Arc<Router>) -> Self {
        Self { router, tokens: Tokens::new(), headers: RwLock::default() }
    }

    /// Whether all the bits are set, and the header that the filter had afterwards.
    async fn read(&self, lookup: Lookup) -> Result<(bool, Option<Header>)> {
        let router = &self.router;
        let key = &*lookup.key;
        let server = router.master_of(key).await?;
        let class = router.classes.of(key);
        let bytes = lookup.count() * (key.len() + 32);
        let mut replies =
            router.retrying(|| server.read(class, key, lookup.clone(), bytes)).await?;
        // After a redirect all are read again, one after another, so that the header still comes last.
        if replies.iter().any(|reply| reply.error().is_some()) {
            for (reply, command) in replies.iter_mut().zip(lookup.commands().collect::<Vec<_>>()) {
                let step = Step::plain(key, command);
                *reply = Box::pin(router.send(Via::ByClass(class, Access::Read), &step)).await?;
                if reply.error_code() == Some("WRONGTYPE") {
                    return Ok((true, None));
                }
            }
        }
        let mut last = || replies.pop().ok_or_else(unexpected);
        let header = last()?;
        let (now, cutoff) = (header.now, router.void_until(&header, key).await?);
        let text: Vec<u8> = header.parse()?;
        let length: u64 = last()?.parse()?;
        let bits: Vec<bool> = replies.into_iter().map(Reply::parse).collect::<Result<_>>()?;
        let header = Header::parse(&text, length).filter(|it| !cutoff.voids(it.token, now));
        Ok((bits.iter().all(|is_set| *is_set), header))
    }
}

#[async_trait]
impl FilterStore for Filters {
    /// The bits count only if the header is the same after reading them as before. Otherwise the
    /// filter was replaced meanwhile, and they are read again.
    async fn look_up(&self, key: &str, hash: FilterHash) -> Result<Presence> {
        let mut known = self.headers.read().get(key).copied();
        for _ in 0..2 {
            let (has_all_bits, header) = self.read(Lookup { key: key.into(), hash, known }).await?;
            match header {
                None if known.is_none() => return Ok(Presence::NoFilter),
                None => {
                    self.headers.write().remove(key);
                    return Ok(Presence::NoFilter);
                }
                Some(_) if header == known && has_all_bits => return Ok(Presence::Possible),
                Some(_) if header == known => return Ok(Presence::Absent),
                Some(header) => drop(self.headers.write().insert(key.to_owned(), header)),
            }
            known = header;
        }
        Ok(Presence::Possible)
    }

    async fn add(&self, key: &str, hash: FilterHash) -> Result<()> {
        let step = FILTER.on(key, &[&next_of(key)], ("add", hash.start, hash.step));
        self.router.write(&step).await?.parse()
    }

    async fn begin_rebuild(&self, key: &str, shape: FilterShape) -> Result<Token> {
        let run = |cutoff: VoidUntil| async move {
            let (token, life) = (token_text(self.tokens.next()), millis(REBUILD_LIFE));
            let arguments = ("begin", shape.bits, shape.hashes, token, life, cutoff.0);
            self.router.write(&FILTER.on(key, &[&next_of(key)], arguments)).await
        };
        let read = |reply: Reply| {
            let token = parse_token(&reply.parse::<Vec<u8>>()?).ok_or_else(unexpected)?;
            Ok((token, token))
        };
        self.router.past_cutoffs(key, run, read).await
    }

    async fn finish_rebuild(&self, key: &str, token: Token, built: &Filter) -> Result<bool> {
        let next = next_of(key);
        let scratch = format!("{key}:upload");
        let upload = [&[0; HEADER_BYTES], built.as_bytes()].concat();
        let step = FILTER.on(key, &[&next, &scratch], ("finish", token_text(token), upload));
        let reply = self.router.write(&step).await?;
        let is_void = self.router.void_until(&reply, key).await?.voids(token, reply.now);
        Ok(reply.parse()? && !is_void)
    }

    async fn remove(&self, key: &str) -> Result<()> {
        // One key at a time, which works while their slot migrates. The next filter goes first, or
        // a rebuild could finish in between and make it live.
        let next = next_of(key);
        let steps = [&next, key].map(|key| Step::plain(key, cmd("UNLINK").arg(key).take()));
        self.router.write_in_order(&steps).await
    }
}
