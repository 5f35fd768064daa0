//! The writes. Each commits first, and its attributes then invalidate, however it ends. If the
//! process dies in between, `outbox.rs` makes up for it.

use seawall::invalidates;
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use crate::error::{Error, Result};
use crate::model::{Draft, Shop, Transfer};
use crate::reads::{Shops, shop_tag};

impl Shops {
    /// Past the cache, since a write must not build on an old row.
    pub async fn stored(&self, id: i64) -> Result<Shop> {
        let query = query_as("SELECT * FROM shops WHERE id = ?").bind(id);
        query.fetch_optional(&self.db.pool).await?.ok_or(Error::NotFound("shop"))
    }

    /// The new id may be remembered as absent, and the Bloom filter has yet to hear of it.
    #[invalidates(Self::details, key_from = |id| *id)]
    #[invalidates(Self::openings, key_from = |id| *id)]
    #[invalidates(Self::coupon_counts, key_from = |id| *id)]
    #[invalidates(Self::areas, key_from = |id| *id)]
    #[invalidates(tags = [region_tag(new), brand_tag(new), name_tag(new)])]
    pub async fn create(&self, new: &Shop, draft: &Draft) -> Result<i64> {
        let insert = query(
            "INSERT INTO shops (name, type_id, brand_id, region_id, open, coupons)
             VALUES (?, ?, ?, ?, coalesce(?, true), coalesce(?, 0))",
        );
        let insert =
            insert.bind(&new.name).bind(new.type_id).bind(new.brand_id).bind(new.region_id);
        let insert = insert.bind(draft.open).bind(draft.coupons);
        Ok(insert.execute(&self.db.pool).await?.last_insert_rowid())
    }

    /// Sets only what the draft names, so that concurrent edits of other fields stand.
    #[invalidates(Self::details, key = old.id)]
    #[invalidates(Self::openings, key = old.id)]
    #[invalidates(Self::coupon_counts, key = old.id)]
    #[invalidates(Self::areas, key = old.id)]
    #[invalidates(tags = [region_tag(old), region_tag(new), brand_tag(old), brand_tag(new)])]
    #[invalidates(tags = [shop_tag(old.id), name_tag(new)])]
    pub async fn update(&self, old: &Shop, new: &Shop, draft: &Draft) -> Result<Shop> {
        let update = query_as(
            "UPDATE shops SET name = coalesce(?, name), type_id = coalesce(?, type_id),
                 brand_id = coalesce(?, brand_id), region_id = coalesce(?, region_id),
                 open = coalesce(?, open), coupons = coalesce(?, coupons)
             WHERE id = ? RETURNING *",
        );
        let update = update.bind(draft.name.as_ref().map(|_| &new.name)).bind(draft.type_id);
        let update = update.bind(draft.brand_id).bind(draft.region_id);
        let update = update.bind(draft.open).bind(draft.coupons).bind(old.id);
        // SQLite commits only once the last row has been fetched.
        update.fetch_all(&self.db.pool).await?.pop().ok_or(Error::NotFound("shop"))
    }

    #[invalidates(Self::details, key = old.id)]
    #[invalidates(Self::openings, key = old.id)]
    #[invalidates(Self::coupon_counts, key = old.id)]
    #[invalidates(Self::areas, key = old.id)]
    #[invalidates(tags = [region_tag(old), brand_tag(old), shop_tag(old.id)])]
    pub async fn delete(&self, old: &Shop) -> Result<()> {
        query("DELETE FROM shops WHERE id = ?").bind(old.id).execute(&self.db.pool).await?;
        Ok(())
    }

    /// Returns how many are left.
    #[invalidates(Self::coupon_counts, key = id)]
    pub async fn claim_coupon(&self, id: i64) -> Result<u32> {
        let claim =
            "UPDATE shops SET coupons = coupons - 1 WHERE id = ? AND coupons > 0 RETURNING coupons";
        let left = query_scalar(claim).bind(id).fetch_all(&self.db.pool).await?.pop();
        left.ok_or(Error::Conflict("the shop has no coupons left"))
    }

    /// Changes both shops or neither, and returns what each has left. `transaction` holds the
    /// invalidations back until the commit, so that no read can cache an old count after them.
    pub async fn transfer_coupons(&self, transfer: &Transfer) -> Result<[u32; 2]> {
        seawall::transaction(async {
            let (mut transaction, count) =
                (self.db.pool.begin().await?, i64::from(transfer.coupons));
            let from = Self::add_coupons(&mut transaction, transfer.from, -count).await?;
            let to = Self::add_coupons(&mut transaction, transfer.to, count).await?;
            transaction.commit().await?;
            Ok([from, to])
        })
        .await
    }

    #[invalidates(Self::coupon_counts, key = id)]
    async fn add_coupons(connection: &mut SqliteConnection, id: i64, count: i64) -> Result<u32> {
        let add =
            query_scalar("UPDATE shops SET coupons = coupons + ? WHERE id = ? RETURNING coupons");
        let left: Option<i64> = add.bind(count).bind(id).fetch_all(connection).await?.pop();
        let left = left.ok_or(Error::NotFound("shop"))?.try_into();
        left.map_err(|_| Error::Conflict("a shop would have too few coupons, or too many"))
    }
}

fn name_tag(shop: &Shop) -> String {
    format!("name:{}", shop.name)
}

fn region_tag(shop: &Shop) -> String {
    format!("region:{}", shop.region_id)
}

fn brand_tag(shop: &Shop) -> String {
    format!("brand:{}", shop.brand_id)
}
