//! Caches whose bodies read only other caches. Each value lists the rows that went into it, so the
//! checker can hold it to those rows' invalidations.

use std::collections::HashMap;
use std::time::Duration;

use seawall::{Cache, cached, cached_batch};
use serde::{Deserialize, Serialize};

use crate::caches::{self, siblings};
use crate::client::{Client, Failed, Mix};
use crate::history::{Kind, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Derived {
    /// The first is its key.
    pub rows: Vec<(usize, Option<Value>)>,
    pub made_at: Duration,
    /// An inner call failed or was dropped, at some depth.
    pub lacks_input: bool,
}

type Answer = Result<Option<Derived>, Failed>;

/// The other row that `row`'s pair reads.
pub fn partner(row: usize) -> usize {
    row ^ 1
}

fn made(client: &Client, rows: Vec<(usize, Option<Value>)>) -> Option<Derived> {
    Some(Derived { rows, made_at: client.world.now(), lacks_input: false })
}

/// An inner value as a new one of its own.
fn remade(client: &Client, inner: Option<Derived>) -> Option<Derived> {
    inner.map(|inner| Derived { made_at: client.world.now(), ..inner })
}

/// Nothing but its dependencies ends it.
#[cached(name = "pair", ttl = "1h", local_ttl = "1h", skip(client), handle = pairs)]
async fn pair(client: &Client, row: usize) -> Answer {
    let load = client.note_derived_load(Kind::Pair, vec![row]);
    let first = (row, caches::get(client, row).await?);
    client.work().await?;
    let second = (partner(row), caches::get(client, partner(row)).await?);
    load.end(true);
    Ok(made(client, vec![first, second]))
}

/// Three levels, with a batch, and reloaded in the background.
#[cached(
    name = "view",
    strategy = "logical_expire",
    ttl = "2s",
    max_stale = "3s",
    local_ttl = "500ms",
    skip(client),
    handle = views,
)]
async fn view(client: &Client, row: usize) -> Answer {
    let load = client.note_derived_load(Kind::View, vec![row]);
    let mut rows = pair(client, row).await?.map_or_else(Vec::new, |pair| pair.rows);
    let others: Vec<_> = siblings(row).filter(|it| ![row, partner(row)].contains(it)).collect();
    let values = caches::get_many(client, &others).await?;
    rows.extend(others.iter().map(|row| (*row, values.get(row).copied())));
    client.work().await?;
    load.end(true);
    Ok(made(client, rows))
}

#[cached(
    name = "page",
    strategy = "pass_through",
    ttl = "3s",
    local_ttl = "200ms",
    skip(client),
    handle = pages,
)]
async fn page(client: &Client, row: usize) -> Answer {
    let load = client.note_derived_load(Kind::Page, vec![row]);
    let value = caches::get(client, row).await?;
    load.end(true);
    Ok(made(client, vec![(row, value)]))
}

/// A batch over a batch.
#[cached_batch(pages, keys = rows, skip(client))]
async fn many_pages(client: &Client, rows: &[usize]) -> Result<HashMap<usize, Derived>, Failed> {
    let load = client.note_derived_load(Kind::Page, rows.to_vec());
    let values = caches::get_many(client, rows).await?;
    client.work().await?;
    load.end(true);
    let page = |&row: &usize| Some((row, made(client, vec![(row, values.get(&row).copied())])?));
    Ok(rows.iter().filter_map(page).collect())
}

/// It follows its dependencies by their notices alone.
#[cached(name = "private", ttl = "1h", local_only, skip(client), handle = privates)]
async fn private(client: &Client, row: usize) -> Answer {
    Ok(remade(client, pair(client, row).await?))
}

/// It goes on without its second row if that fails, and at times if that is slow.
#[cached(name = "tolerant", ttl = "1h", local_ttl = "300ms", skip(client), handle = tolerants)]
async fn tolerant(client: &Client, row: usize) -> Answer {
    let (load, other) = (client.note_derived_load(Kind::Tolerant, vec![row]), partner(row));
    let mut rows = vec![(row, caches::get(client, row).await?)];
    let mix = Mix { accidents: client.mix.accidents.min(10) * 5, ..client.mix };
    let unlucky = Client { mix, ..client.clone() };
    let second = unlucky.unless_cancelled(other, caches::get(&unlucky, other)).await;
    rows.extend(second.and_then(Result::ok).map(|value| (other, value)));
    load.end(true);
    let lacks_input = rows.len() == 1;
    Ok(made(client, rows).map(|it| Derived { lacks_input, ..it }))
}

#[cached(
    name = "warm",
    strategy = "refresh_ahead",
    ttl = "3s",
    max_stale = "500ms",
    keep_warm = "1s",
    local_ttl = "400ms",
    skip(client),
    handle = warms,
)]
async fn warm(client: &Client, row: usize) -> Answer {
    let load = client.note_derived_load(Kind::Warm, vec![row]);
    let inner = tolerant(client, row).await?;
    client.work().await?;
    load.end(true);
    Ok(remade(client, inner))
}

pub fn cache_of(kind: Kind) -> &'static Cache<usize, Option<Derived>> {
    match kind {
        Kind::Pair => pairs(),
        Kind::View => views(),
        Kind::Page => pages(),
        Kind::Private => privates(),
        Kind::Tolerant => tolerants(),
        Kind::Warm => warms(),
    }
}

/// With `in_batch`, a page comes with those of its siblings.
pub async fn get(
    client: &Client,
    kind: Kind,
    row: usize,
    in_batch: bool,
) -> Result<Vec<Derived>, Failed> {
    let one = match kind {
        Kind::Pair => pair(client, row).await,
        Kind::View => view(client, row).await,
        Kind::Private => private(client, row).await,
        Kind::Tolerant => tolerant(client, row).await,
        Kind::Warm => warm(client, row).await,
        Kind::Page if !in_batch => page(client, row).await,
        Kind::Page => {
            let rows: Vec<_> = siblings(row).collect();
            let mut pages = many_pages(client, &rows).await?;
            return Ok(rows.iter().filter_map(|row| pages.remove(row)).collect());
        }
    };
    Ok(one?.into_iter().collect())
}
