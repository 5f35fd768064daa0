//! Hits on Redis alone, and the wake-up of a waiter.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Shop;

/// Each caller has keys of its own, so that single flight saves no read.
const KEYS: u64 = 4_096;

#[seawall::cached(name = "shop", ttl = "1h", handle = cache)]
async fn ours(id: u64) -> Shop {
    Shop::new(id)
}

#[cached::macros::concurrent_cached(
    redis = true,
    ttl_secs = 3600,
    map_error = "|error| error.to_string()"
)]
async fn theirs(id: u64) -> Result<Shop, String> {
    Ok(Shop::new(id))
}

async fn by_hand(mut redis: MultiplexedConnection, id: u64) -> Shop {
    let key = format!("hand:shop:{id}");
    if let Some(json) = redis.get::<_, Option<Vec<u8>>>(&key).await.unwrap() {
        return serde_json::from_slice(&json).unwrap();
    }
    let () = redis.set_ex(key, serde_json::to_vec(&Shop::new(id)).unwrap(), 3600).await.unwrap();
    Shop::new(id)
}

async fn connect() -> MultiplexedConnection {
    let client = redis::Client::open(std::env::var("REDIS_URL").unwrap()).unwrap();
    client.get_multiplexed_async_connection().await.unwrap()
}

/// Thousands of calls a second. `key_of` is given each call's number.
async fn rate<F: Future + Send>(
    (callers, calls): (u64, u64),
    key_of: fn(u64) -> u64,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> f64 {
    let caller = |first: u64| {
        let call = call.clone();
        async move {
            for number in (first..calls).step_by(callers as usize) {
                black_box(call(key_of(number)).await);
            }
        }
    };
    let started = Instant::now();
    (0..callers).map(caller).collect::<JoinSet<_>>().join_all().await;
    calls as f64 / started.elapsed().as_secs_f64() / 1e3
}

fn known_key(number: u64) -> u64 {
    number % KEYS
}

/// Every tenth call has a key that no call had before.
fn known_or_new_key(number: u64) -> u64 {
    static NEW: AtomicU64 = AtomicU64::new(KEYS);
    // The quotient spreads the misses over all callers.
    if (number / 256 + number).is_multiple_of(10) {
        NEW.fetch_add(1, Relaxed)
    } else {
        known_key(number)
    }
}

pub async fn thousands_a_second(contender: &str, callers: u64, has_misses: bool) -> f64 {
    let redis = connect().await;
    let run = async |calls, key_of| match contender {
        "Seawall" => rate((callers, calls), key_of, ours).await,
        "cached" => rate((callers, calls), key_of, async |id| theirs(id).await.unwrap()).await,
        _ => {
            let redis = redis.clone();
            rate((callers, calls), key_of, move |id| by_hand(redis.clone(), id)).await
        }
    };
    run(KEYS, known_key).await;
    let (loads, calls) = (cache().stats().loads, if callers == 1 { 3_000 } else { 50_000 });
    let rate = run(calls, if has_misses { known_or_new_key } else { known_key }).await;
    let most = if has_misses { calls / 9 } else { 0 };
    assert!(cache().stats().loads - loads <= most, "too few of these were hits");
    rate
}

/// Microseconds for each of one caller's misses.
pub async fn miss_microseconds() -> f64 {
    let first = fastrand::u64(1 << 32..1 << 62);
    1e3 / rate((1, 1_000), |number| number, move |id| ours(first + id)).await
}

fn now_in_millis() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3
}

/// Its value is the time at which its load ended.
#[seawall::cached(name = "slow", ttl = "1h", handle = slows)]
pub async fn slow(_key: u64) -> f64 {
    sleep(Duration::from_millis(fastrand::u64(30..80))).await;
    now_in_millis()
}

/// Waits for a load that another process has begun.
pub async fn delay(contender: &str, key: u64) -> f64 {
    let ended_at = if contender == "Seawall" { slow(key).await } else { poll(key).await };
    now_in_millis() - ended_at
}

async fn poll(key: u64) -> f64 {
    let mut redis = connect().await;
    loop {
        let entry: String = redis.get(format!("cache:slow:{key}")).await.unwrap();
        if let Some(Ok(value)) = entry.rsplit([' ', '\n']).next().map(str::parse) {
            return value;
        }
        sleep(Duration::from_millis(50)).await;
    }
}
