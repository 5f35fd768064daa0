//! Removes with `SCAN` what cut-offs have made void.
//!
//! A cursor is valid only on the server that gave it, so a scan keeps to one connection, and asks who
//! is at its other end before and after. A key that moves between masters can slip past both of their
//! scans, so a sweep counts only if no slot changed hands meanwhile.

use std::sync::Arc;

use cache_core::backend::{BackendError, Result, Shard};
use futures_util::future::try_join_all;
use redis::cmd;

use crate::connection::Connection;
use crate::cutoffs::{Cutoff, SETTLE_FOR};
use crate::error::unexpected;
use crate::router::Router;
use crate::scripts::{SWEEP, Step};
use crate::server::{Server, Via};
use crate::slots::SLOTS;
use crate::thread;
use crate::traffic::Access;

const PAGE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// It fails unless one page has all keys, and removes them whatever their dates.
    OnePage,
    Whole,
}

/// A master, and on a Cluster what it says of itself: its epoch, its slots and those that are moving.
type Ownership = Vec<(Arc<Server>, String)>;

fn unfinished(why: &str) -> BackendError {
    BackendError::Refused(format!("a scan could not finish, since {why}"))
}

/// The cut-offs all have the same slots.
pub(crate) async fn sweep(router: &Router, cutoffs: &[Cutoff], extent: Extent) -> Result<()> {
    let slots = &cutoffs.first().ok_or_else(unexpected)?.slots;
    let mut asked = slots.clone();
    let mut before = ownership(router, &asked).await?;
    // While a slot is moving its keys go only one way. So what the first pass misses at both ends,
    // the second finds at the receiving one.
    let is_moving = before.iter().any(|(_, own)| own.contains('['));
    if is_moving && asked != Shard::WHOLE {
        asked = Shard::WHOLE;
        before = ownership(router, &asked).await?;
    }
    for _ in 0..=u8::from(is_moving) {
        let scans = before.iter().map(|(master, _)| scan(router, master, cutoffs, extent));
        try_join_all(scans.collect::<Vec<_>>()).await?;
    }
    let after = ownership(router, &asked).await?;
    let describe = |(master, own): &(Arc<Server>, String)| (master.endpoint.clone(), own.clone());
    let is_unchanged = before.iter().map(describe).eq(after.iter().map(describe));
    // A lagging node's list can lack a new master, whose slots are then missing here.
    let owned = Shard::new(before.iter().flat_map(|(_, own)| owned_slots(own)), "");
    let mut wanted = slots.slots().flatten().take_while(|slot| *slot < SLOTS);
    match is_unchanged && (!router.is_cluster() || wanted.all(|slot| owned.has(slot))) {
        true => Ok(()),
        false => Err(unfinished("slots have moved")),
    }
}

/// One page at a time, which leaves Redis free for others in between.
async fn scan(router: &Router, master: &Server, cutoffs: &[Cutoff], extent: Extent) -> Result<()> {
    let connection = master.spare_for(router.classes.heavy())?;
    let pattern = pattern(cutoffs);
    let identity = async || master.replication_id(&connection).await;
    let began_on = if extent == Extent::Whole { identity().await? } else { None };
    let mut cursor = 0u64;
    loop {
        let page = cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(PAGE).take();
        let page = master.send_on(&connection, &[Step::plain("", page)], 0).await?;
        let keys: Vec<Vec<u8>>;
        (cursor, keys) = page.into_iter().next().ok_or_else(unexpected)?.parse()?;
        if cursor != 0 && extent == Extent::OnePage {
            return Err(unfinished("there are more keys"));
        }
        remove(master, &connection, &keys, cutoffs, extent).await?;
        if cursor == 0 {
            break;
        }
    }
    if extent == Extent::Whole {
        thread::sleep(SETTLE_FOR).await;
        if identity().await? != began_on {
            return Err(unfinished("the server has changed"));
        }
    }
    Ok(())
}

async fn remove<'a>(
    master: &Server,
    connection: &Connection,
    keys: &'a [Vec<u8>],
    cutoffs: &[Cutoff],
    extent: Extent,
) -> Result<()> {
    let removal = |key: &'a Vec<u8>| {
        let text = String::from_utf8_lossy(key);
        let date = cutoffs.iter().filter(|it| it.covers(&text)).map(|it| it.date).max()?;
        Some(match (extent, str::from_utf8(key)) {
            (Extent::Whole, Ok(key)) => SWEEP.on(key, &[], date),
            _ => Step::plain("", cmd("UNLINK").arg(key).take()),
        })
    };
    let mut removals: Vec<_> = keys.iter().filter_map(removal).collect();
    let Some(first) = removals.first_mut() else { return Ok(()) };
    // The server may have dropped its scripts.
    *first = first.with_source();
    if master.config.is_cluster {
        // A master that is receiving a slot lists its keys, but touches them only when it is asked so.
        let asking = Step::plain("", cmd("ASKING"));
        removals = removals.into_iter().flat_map(|removal| [asking.clone(), removal]).collect();
    }
    for reply in master.send_on(connection, &removals, 0).await? {
        // A key that has moved is left to the scan of its new master.
        if !matches!(reply.error_code(), Some("MOVED" | "ASK")) {
            reply.into_value()?;
        }
    }
    Ok(())
}

/// A `SCAN` pattern for the text that all of the prefixes start with.
fn pattern(cutoffs: &[Cutoff]) -> String {
    let first = cutoffs.first().map_or("", |it| it.prefix.as_str());
    let is_common = |(at, c): &(usize, char)| {
        cutoffs.iter().all(|it| it.prefix.as_str().starts_with(&first[..at + c.len_utf8()]))
    };
    let literal = |(_, c)| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]);
    first.char_indices().take_while(is_common).flat_map(literal).chain(['*']).collect()
}

async fn ownership(router: &Router, slots: &Shard) -> Result<Ownership> {
    let layout =
        if router.is_cluster() { router.refresh().await? } else { router.layout().await? };
    let describe = async |master: Arc<Server>| {
        if !router.is_cluster() {
            return Ok((master, String::new()));
        }
        let step = Step::plain("", cmd("CLUSTER").arg("NODES").take());
        let nodes = router.retrying(|| master.send_one(Via::Common(Access::Read), &step)).await?;
        let own = own_state(&nodes.parse::<String>()?).ok_or_else(unexpected)?;
        Ok((master, own))
    };
    try_join_all(layout.masters_of(slots).into_iter().map(describe).collect::<Vec<_>>()).await
}

/// From `CLUSTER NODES`: this node's epoch, which rises when it gains a slot, and its slots.
/// Migrating slots are in brackets. A node that is no longer a master gives nothing.
fn own_state(nodes: &str) -> Option<String> {
    let own = nodes.lines().find(|line| line.contains("myself"))?;
    let slots = own.splitn(7, ' ').nth(6)?;
    Some(if own.contains("myself,master") { slots.to_owned() } else { String::new() })
}

fn owned_slots(state: &str) -> impl Iterator<Item = std::ops::RangeInclusive<u16>> {
    state.split_whitespace().skip(2).filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}
