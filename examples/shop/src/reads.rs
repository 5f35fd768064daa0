//! The cached reads, each with the policy that suits its data. Start reading here.

use std::collections::HashMap;
use std::sync::Arc;

use seawall::{cached, cached_batch, depends_on};
use sqlx::{query_as, query_scalar};

use crate::db::Db;
use crate::error::Result;
use crate::model::{Area, Branch, Overview, Shop, ShopType};

#[derive(Clone)]
pub struct Shops {
    pub db: Db,
}

impl Shops {
    /// The hottest read, so it has every defence. Details that are a little old do no harm, and
    /// nobody waits for a reload.
    #[cached(
        name = "shop",
        strategy = "logical_expire",
        ttl = "20s",
        null_ttl = "2m",
        capacity = 30_000,
        valid_if = id > 0,
        bloom(capacity = 100_000, error_rate = 0.01),
        max_loads = 8,
        max_wait = "2s",
        breaker,
        fallback = |refusal| Err(refusal.into()),
        skip(self),
        handle = details,
    )]
    pub async fn get(&self, id: i64) -> Result<Option<Shop>> {
        let query = query_as("SELECT * FROM shops WHERE id = ?").bind(id);
        Ok(query.fetch_optional(self.db.read()).await?)
    }

    /// Shares `get`'s entries, and asks for the missing ones in one query.
    #[cached_batch(Self::details, keys = ids, skip(self), fallback = |refusal| Err(refusal.into()))]
    pub async fn get_many(&self, ids: &[i64]) -> Result<HashMap<i64, Shop>> {
        let query = query_as("SELECT * FROM shops WHERE id IN (SELECT value FROM json_each(?))");
        let ids = serde_json::json!(ids).to_string();
        let shops: Vec<Shop> = query.bind(ids).fetch_all(self.db.read()).await?;
        Ok(shops.into_iter().map(|shop| (shop.id, shop)).collect())
    }

    /// An order must not reach a closed shop, so no process trusts a copy of its own.
    #[cached(name = "open", ttl = "5m", local_ttl = "0s", skip(self), handle = openings)]
    pub async fn is_open(&self, id: i64) -> Result<Option<bool>> {
        let query = query_scalar("SELECT open FROM shops WHERE id = ?").bind(id);
        Ok(query.fetch_optional(self.db.read()).await?)
    }

    /// Read far more often than it changes, and only for show: a claim asks the database.
    #[cached(name = "coupons", ttl = "1m", local_ttl = "2s", skip(self), handle = coupon_counts)]
    pub async fn coupons(&self, id: i64) -> Result<Option<u32>> {
        let query = query_scalar("SELECT coupons FROM shops WHERE id = ?").bind(id);
        Ok(query.fetch_optional(self.db.read()).await?)
    }

    /// Large, so it is packed for Redis and shared within the process.
    #[cached(
        name = "area",
        ttl = "1h",
        codec = "bincode",
        version = 1,
        compress,
        capacity = 1_000,
        skip(self),
        handle = areas,
    )]
    pub async fn delivery_area(&self, id: i64) -> Result<Option<Arc<Area>>> {
        let query = query_scalar("SELECT region_id FROM shops WHERE id = ?").bind(id);
        Ok(query.fetch_optional(self.db.read()).await?.map(Area::around).map(Arc::new))
    }

    /// One key that every page needs, so it is reloaded before it expires.
    #[cached(name = "types", strategy = "refresh_ahead", ttl = "1m", skip(self))]
    pub async fn types(&self) -> Result<Arc<[ShopType]>> {
        let query = query_as("SELECT * FROM shop_types ORDER BY id");
        Ok(query.fetch_all(self.db.read()).await?.into())
    }

    /// A write can't know which pages it changes, so it invalidates the region's tag.
    #[cached(
        name = "region",
        ttl = "10m",
        tags = [format!("region:{region}")],
        null_if = |shops| shops.is_empty(),
        skip(self),
    )]
    pub async fn in_region(&self, region: u32, page: u32) -> Result<Arc<[Shop]>> {
        let query =
            "SELECT * FROM shops WHERE region_id = ? ORDER BY id LIMIT 50 OFFSET 50 * (? - 1)";
        Ok(query_as(query).bind(region).bind(page).fetch_all(self.db.read()).await?.into())
    }

    /// Each load goes through the whole brand, so a brand's branches load one at a time.
    #[cached(name = "branch", ttl = "10m", tags = [format!("brand:{brand}")], skip(self))]
    pub async fn branch(&self, brand: u32, id: i64) -> Result<Option<Branch>> {
        // While Redis is down there is no lock, and an answer is still better than none.
        let _turn = seawall::lock(format!("brand:{brand}")).await.ok();
        let query = query_as(
            "SELECT * FROM (
                 SELECT id, name, row_number() OVER (ORDER BY id) AS number, count(*) OVER () AS branches
                 FROM shops WHERE brand_id = ?
             ) WHERE id = ?",
        );
        Ok(query.bind(brand).bind(id).fetch_optional(self.db.read()).await?)
    }

    /// It is made of other cached reads, so it follows their invalidations, and no write names it.
    #[cached(name = "overview", ttl = "10m", valid_if = id > 0, skip(self))]
    pub async fn overview(&self, id: i64) -> Result<Option<Overview>> {
        let Some(shop) = self.get(id).await? else {
            return Ok(None);
        };
        let (open, coupons, types) =
            tokio::try_join!(self.is_open(id), self.coupons(id), self.types())?;
        let kind = types.iter().find(|kind| kind.id == shop.type_id).map(|kind| kind.name.clone());
        Ok(open.zip(coupons).map(|(open, coupons)| Overview { shop, kind, open, coupons }))
    }

    /// The oldest shop of this name. A write knows the shop's id, and may not know its last name, so
    /// the entry takes the id's tag once the query has found it.
    #[cached(name = "named", ttl = "10m", null_ttl = "10s", tags = [format!("name:{name}")], skip(self))]
    pub async fn named(&self, name: &str) -> Result<Option<Shop>> {
        let query = query_as("SELECT * FROM shops WHERE name = ? ORDER BY id LIMIT 1").bind(name);
        let shop: Option<Shop> = query.fetch_optional(self.db.read()).await?;
        if let Some(shop) = &shop {
            depends_on(shop_tag(shop.id)).await;
        }
        Ok(shop)
    }

    /// Returns the number of shops.
    pub async fn rebuild_filter(&self) -> Result<u64> {
        let ids = || query_scalar("SELECT id FROM shops").fetch(self.db.read());
        Ok(Self::details().rebuild_bloom(ids).await?)
    }
}

pub fn shop_tag(id: impl std::fmt::Display) -> String {
    format!("shop:{id}")
}
