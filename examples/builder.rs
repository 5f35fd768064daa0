//! `cargo run --example builder`
//!
//! A cache without a macro, whose policy is chosen at run time.

use std::io;
use std::time::Duration;

use seawall::{Breaker, Cache, Strategy};

async fn fetch_rate(from: &str, to: &str) -> io::Result<Option<f64>> {
    println!("fetching {from}/{to}");
    Ok((from == "EUR" && to == "USD").then_some(1.17))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    seawall::init(seawall::Config::from_env()?.namespace("rates")).await?;

    let rates: Cache<(String, String), Option<f64>> = Cache::builder("rate")
        .strategy(Strategy::LogicalExpire)
        .ttl(Duration::from_secs(60))
        .valid_if(|(from, to): &(String, String)| from.len() == 3 && to.len() == 3)
        .tags(|(from, _)| [format!("currency:{from}")])
        .max_loads(4)
        .breaker(Breaker::default().min_calls(10))
        .fallback_error(|_, refusal| io::Error::other(refusal))
        .build()?;

    for (from, to) in [("EUR", "USD"), ("EUR", "USD"), ("EUR", "XXX"), ("EUR", "not a currency")] {
        let rate = rates.get_or_load(&(from, to), move || fetch_rate(from, to)).await?;
        println!("{from}/{to} is {rate:?}");
    }

    seawall::invalidate_tag("currency:EUR").await?;
    println!("after its tag is invalidated, the cache has {:?}", rates.peek(&("EUR", "USD")).await);
    Ok(())
}
