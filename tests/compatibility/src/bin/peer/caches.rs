//! One cache for each kind of key and entry. Their copies, and `plain`'s loads, outlast any test,
//! so only a notice can end one.

use std::sync::Arc;

use seawall::{Codec, CodecError, cached, depends_on};
use serde::{Deserialize, Serialize};

use super::database::{Query, Row, Shop};

#[cached(
    name = "peer.plain", ttl = "1h", jitter = "0s", local_ttl = "1h",
    max_stale = "1h", load_timeout = "1h", skip(query), handle = plain,
)]
pub async fn get_plain(query: Arc<Query>, _id: u64) -> Row {
    query.run().await
}

#[cached(
    name = "peer.text", ttl = "1h", jitter = "0s", local_ttl = "1h",
    skip(query), handle = text,
)]
pub async fn get_text(query: Arc<Query>, _title: &str) -> Row {
    query.run().await
}

#[cached(
    name = "peer.tuple", ttl = "1h", jitter = "0s", local_ttl = "1h",
    version = 2, strategy = "logical_expire", max_stale = "forever",
    skip(query), handle = tuple,
)]
pub async fn get_tuple(query: Arc<Query>, _city: &str, _page: u32) -> Row {
    query.run().await
}

#[cached(
    name = "peer.tagged", ttl = "1h", jitter = "0s", local_ttl = "1h",
    max_stale = "1h", tags = ["eu west", format!("shop:{_id}")], skip(query), handle = tagged,
)]
pub async fn get_tagged(query: Arc<Query>, _id: u64) -> Row {
    query.run().await
}

#[cached(
    name = "peer.packed", ttl = "1h", jitter = "0s", local_ttl = "1h",
    version = 1, codec = "bincode", compress, skip(query), handle = packed,
)]
pub async fn get_packed(query: Arc<Query>, _id: u64) -> Row {
    query.run().await
}

#[cached(
    name = "peer.zipped", ttl = "1h", jitter = "0s", local_ttl = "1h",
    compress, skip(query), handle = zipped,
)]
pub async fn get_zipped(query: Arc<Query>, _id: u64) -> Row {
    query.run().await
}

#[cached(
    name = "peer.custom", ttl = "1h", jitter = "0s", local_ttl = "1h",
    codec = NameOnly, skip(query), handle = custom,
)]
pub async fn get_custom(query: Arc<Query>, _id: u64) -> Row {
    query.run().await
}

#[cached(
    name = "peer.filtered", ttl = "1h", jitter = "0s", local_ttl = "1h",
    bloom(capacity = 20, error_rate = 0.001), skip(query), handle = filtered,
)]
pub async fn get_filtered(query: Arc<Query>, _id: u64) -> Row {
    query.run().await
}

#[cached(
    name = "peer.derived", ttl = "1h", jitter = "0s", local_ttl = "1h",
    skip(query), handle = derived,
)]
pub async fn get_derived(query: Arc<Query>, id: u64) -> Row {
    get_plain(query, id).await
}

#[cached(
    name = "peer.late", ttl = "1h", jitter = "0s", local_ttl = "1h",
    skip(query), handle = late,
)]
pub async fn get_late(query: Arc<Query>, id: u64) -> Row {
    depends_on(format!("owner:{id}")).await;
    query.run().await
}

/// A key of the program's own type, which gives its entry a digest.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct ShopId(u64);

#[cached(
    name = "peer.digested", ttl = "1h", jitter = "0s", local_ttl = "1h",
    skip(query), handle = digested,
)]
pub async fn get_digested(query: Arc<Query>, _id: ShopId) -> Row {
    query.run().await
}

#[cached(
    name = "peer.session", ttl = "forever", idle = "1h", local_ttl = "1h",
    hash_key, skip(query), handle = session,
)]
pub async fn get_session(query: Arc<Query>, _token: String) -> Row {
    query.run().await
}

struct NameOnly;

impl Codec<Option<Shop>> for NameOnly {
    fn encode(shop: &Option<Shop>) -> Result<Vec<u8>, CodecError> {
        Ok(shop.iter().flat_map(|shop| shop.name.bytes()).collect())
    }

    fn decode(bytes: &[u8]) -> Result<Option<Shop>, CodecError> {
        let name = str::from_utf8(bytes).map_err(CodecError::new)?;
        Ok((!name.is_empty()).then(|| Shop::named(name)))
    }
}
