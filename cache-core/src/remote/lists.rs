//! A list of dependencies that the records of one batch share, stored once as a record of its own.
//!
//! It is named by a digest of its contents, so it never changes, and needs no fence. A record whose
//! list is gone is a miss.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use super::link::Link;
use crate::backend::{Change, Claim, ClaimMode, Claimed, Lease, Notice, Record, Result};
use crate::codec::{Extras, ListId, Listed};

/// No later load overwrites a list, so under a `ttl` of forever they would pile up for good.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// A store can lose to one with a shorter life. The second claim finds that, and the third replaces it.
const MOST_CLAIMS: u32 = 3;

/// `address` is any in the same namespace.
fn key_of(address: &str, id: ListId) -> String {
    format!("{}:#list:{:032x}", address.split(':').next().unwrap_or_default(), id.0)
}

impl Link {
    pub async fn read_list(&self, address: &str, id: ListId) -> Result<Option<Listed>> {
        let found = self.read(&key_of(address, id)).await?;
        let intact = found.filter(|found| xxh3_128(&found.record.payload) == id.0);
        Ok(intact.and_then(|mut it| Extras::take_from(&mut it.record)).map(|it| it.dependencies))
    }

    /// Has the backend keep the list for `life` at least.
    pub async fn keep_list(&self, address: &str, listed: Listed, life: Duration) -> Result<ListId> {
        // Twice the life, so that most calls for a list that is there need not store it again.
        let keep_for = life.saturating_mul(2).min(LONGEST_LIFE);
        let mut record =
            Record { codec: "list".into(), fresh_for: keep_for, keep_for, ..Record::default() };
        Extras { dependencies: listed, ..Extras::default() }.add_to(&mut record);
        let id = ListId(xxh3_128(&record.payload));
        let key = key_of(address, id);
        let slot = self.slot_of(&key);

        // Nobody waits for the lease: those who share it all store the same.
        let mut claim = Claim::new(ClaimMode::Adopt, self.timeout * 8);
        for _ in 0..MOST_CLAIMS {
            let Claimed { lease, found, .. } =
                self.call(slot, self.backend.claim(&key, &claim)).await?;
            let is_kept = match (lease, found) {
                (Lease::Granted(token) | Lease::Adopted(token), _) => {
                    self.call(slot, self.backend.store(&key, token, &record)).await?
                }
                (_, Some(found)) => {
                    claim.reject = Some(found.token);
                    found.record.keep_for >= keep_for / 2 && found.record.payload == record.payload
                }
                (_, None) => false,
            };
            if is_kept {
                break;
            }
        }
        Ok(id)
    }

    /// For a list with a token that has changed, which no record can use again.
    pub async fn remove_list(&self, address: &str, id: ListId) -> Result<()> {
        let notice = Notice::new(Change::Invalidated, key_of(address, id));
        self.call(
            self.slot_of(&notice.key),
            self.backend.invalidate(&Notice { origin: self.origin, ..notice }),
        )
        .await
    }
}
