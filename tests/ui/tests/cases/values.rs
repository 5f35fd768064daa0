use seawall::{Cache, cached};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Account {
    #[serde(skip)]
    is_locked: bool,
}

#[cached(ttl = "1m")]
async fn account(id: u64) -> Option<Account> {
    Some(Account { is_locked: id == 1 })
}

#[cached(ttl = "1m")]
async fn generic<T: Clone + Default + Send + Sync + Serialize + DeserializeOwned + 'static>() -> T {
    T::default()
}

#[cached(ttl = "1m", local_only)]
async fn local() -> Account {
    Account { is_locked: true }
}

fn main() {
    let _ = Cache::<u64, Account>::builder("accounts").build();
}
