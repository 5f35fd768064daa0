//! Ratings, from a vendor that is slow.

use std::time::Duration;

use seawall::cached;

use crate::error::Result;
use crate::model::Rating;

const VENDOR_DELAY: Duration = Duration::from_millis(600);

/// Nobody waits over 100 ms. A late caller gets the last rating or none, and the vendor's answer is
/// still stored for the next. It is not audited, since a vendor charges for each call.
#[cached(
    name = "rating",
    ttl = "30s",
    max_stale = "1h",
    soft_timeout = "100ms",
    load_timeout = "5s",
    max_loads = 16,
    audit = false,
    fallback = |_| Ok(Rating { stars: None }),
)]
pub async fn of_shop(id: i64) -> Result<Rating> {
    // Stands in for the vendor's API.
    tokio::time::sleep(VENDOR_DELAY).await;
    Ok(Rating { stars: Some(1 + id.rem_euclid(5)) })
}
