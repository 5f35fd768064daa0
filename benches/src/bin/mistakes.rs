//! `cargo run -p benches --features testing --bin mistakes` plants five mistakes in a small service,
//! and prints which of them fail a test under `isolate().audited()`. The tests assert nothing
//! themselves, and each also runs with its mistake mended.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use seawall::{cached, invalidates};

/// Each user's role in each tenant.
#[derive(Clone, Default)]
struct Db(Arc<Mutex<BTreeMap<(u64, u64), String>>>);

impl Db {
    fn get(&self, tenant: u64, user: u64) -> Option<String> {
        self.0.lock().unwrap().get(&(tenant, user)).cloned()
    }

    fn set(&self, tenant: u64, user: u64, role: &str) {
        self.0.lock().unwrap().insert((tenant, user), role.into());
    }
}

#[cached(name = "role", ttl = "1h", skip(db), tags = [format!("tenant:{tenant}")], handle = roles)]
async fn role(db: &Db, tenant: u64, user: u64) -> Option<String> {
    db.get(tenant, user)
}

#[cached(name = "role_without_tenant", ttl = "1h", skip(db, tenant))]
async fn role_without_tenant(db: &Db, tenant: u64, user: u64) -> Option<String> {
    db.get(tenant, user)
}

#[invalidates(roles, key = (tenant, user))]
async fn demote(db: &Db, tenant: u64, user: u64) {
    db.set(tenant, user, "guest");
}

async fn demote_without_attribute(db: &Db, tenant: u64, user: u64) {
    db.set(tenant, user, "guest");
}

#[invalidates(roles, key = (user, tenant))]
async fn demote_with_swapped_key(db: &Db, tenant: u64, user: u64) {
    db.set(tenant, user, "guest");
}

#[invalidates(tags = [format!("tenant:{tenant}")])]
async fn demote_by_tag(db: &Db, tenant: u64, user: u64) {
    db.set(tenant, user, "guest");
}

#[invalidates(tags = [format!("tenants:{tenant}")])]
async fn demote_by_misspelt_tag(db: &Db, tenant: u64, user: u64) {
    db.set(tenant, user, "guest");
}

#[derive(Clone, Copy)]
enum Mistake {
    ForgottenAttribute,
    SwappedKey,
    MisspeltTag,
    SkippedTenant,
    OutsideWrite,
}

async fn test(mistake: Mistake, is_planted: bool) {
    let (_guard, db) = (seawall::testing::isolate().audited(), &Db::default());
    db.set(1, 7, "admin");
    db.set(2, 7, "guest");
    role(db, 1, 7).await;
    match (mistake, is_planted) {
        (Mistake::ForgottenAttribute, true) => demote_without_attribute(db, 1, 7).await,
        (Mistake::SwappedKey, true) => demote_with_swapped_key(db, 1, 7).await,
        (Mistake::ForgottenAttribute | Mistake::SwappedKey, false) => demote(db, 1, 7).await,
        (Mistake::MisspeltTag, true) => demote_by_misspelt_tag(db, 1, 7).await,
        (Mistake::MisspeltTag, false) => demote_by_tag(db, 1, 7).await,
        (Mistake::SkippedTenant, true) => {
            role_without_tenant(db, 1, 7).await;
            role_without_tenant(db, 2, 7).await;
        }
        (Mistake::SkippedTenant, false) => drop(role(db, 2, 7).await),
        (Mistake::OutsideWrite, _) => {
            let other_program = db.clone();
            std::thread::spawn(move || other_program.set(1, 7, "guest")).join().unwrap();
            if !is_planted {
                roles().invalidate(&(1, 7)).await.unwrap();
            }
        }
    }
    // The second call is a hit even after an invalidation.
    role(db, 1, 7).await;
    role(db, 1, 7).await;
}

/// The message with which the test panics, if it does.
fn failure(mistake: Mistake, is_planted: bool) -> Option<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let panic =
        std::thread::spawn(move || runtime.block_on(test(mistake, is_planted))).join().err()?;
    Some(panic.downcast::<String>().map(|it| *it).unwrap_or_default())
}

fn main() -> ExitCode {
    println!("| Mistake | Planted | Mended |\n|---|---|---|");
    let mut status = ExitCode::SUCCESS;
    for (title, mistake) in [
        ("A forgotten attribute", Mistake::ForgottenAttribute),
        ("A swapped key", Mistake::SwappedKey),
        ("A tag's typo", Mistake::MisspeltTag),
        ("A skipped tenant", Mistake::SkippedTenant),
        ("An outside write", Mistake::OutsideWrite),
    ] {
        // Only the audit's panic names the function and both values.
        let is_audits =
            |message: String| ["role", "admin", "guest"].iter().all(|it| message.contains(it));
        let is_found = failure(mistake, true).is_some_and(is_audits);
        let passes = failure(mistake, false).is_none();
        let planted = if is_found { "Found" } else { "Not found" };
        println!("| {title} | {planted} | {} |", if passes { "Passes" } else { "Fails" });
        if !is_found || !passes {
            status = ExitCode::FAILURE;
        }
    }
    status
}
