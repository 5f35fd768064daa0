//! The peer's commands. Keys, rows, tags and names are JSON. A command that fails panics.
//!
//! | Command | Answer |
//! |---|---|
//! | `get CACHE KEY ROW` | The value, and `loaded`, `local`, `redis`, `filtered` or `joined` |
//! | `peek CACHE KEY` | The value, or `nothing` |
//! | `put CACHE KEY ROW`, `invalidate CACHE KEY`, `expire CACHE KEY`, `clear CACHE` | `ok` |
//! | `rebuild CACHE KEY…`, `invalidate_tag TAG`, `lock NAME` | `ok` |
//! | `close`, `open` | `ok`. Between them, no load ends. |
//! | `begin COMMAND` | `ok`. The command runs in the background. |
//! | `join` | The answer of the oldest command in the background |
//! | `loads`, `locks` | The count of loads begun, or of locks held |

use std::collections::VecDeque;
use std::convert::Infallible;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::stream;
use seawall::{Cache, Config, LockGuard, Stats};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value, from_str, from_value};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::caches::*;
use super::database::{Database, Failed, Query, Row, Shop};

/// So that a busy machine neither looks like a sick Redis nor lets a lease lapse.
pub fn patient(config: Config) -> Config {
    config.timeout(Duration::from_secs(10)).lease(Duration::from_secs(10 * 60))
}

#[derive(Default)]
pub struct Interpreter {
    state: State,
    background: VecDeque<JoinHandle<String>>,
}

impl Interpreter {
    pub async fn answer(&mut self, line: &str) -> String {
        match first_word(line) {
            ("begin", command) => {
                let (state, command) = (self.state.clone(), command.to_owned());
                self.background.push_back(tokio::spawn(async move { state.run(&command).await }));
                "ok".into()
            }
            ("join", _) => self.background.pop_front().expect("nothing has begun").await.unwrap(),
            _ => self.state.run(line).await,
        }
    }
}

#[derive(Clone, Default)]
struct State {
    database: Arc<Database>,
    locks: Arc<Mutex<Vec<LockGuard>>>,
}

impl State {
    async fn run(&self, line: &str) -> String {
        match first_word(line) {
            ("loads", _) => return self.database.loads.load(SeqCst).to_string(),
            ("locks", _) => return self.locks.lock().await.len().to_string(),
            ("close", _) => self.database.gate.send_modify(|is_closed| *is_closed = true),
            ("open", _) => self.database.gate.send_modify(|is_closed| *is_closed = false),
            ("invalidate_tag", tag) => {
                seawall::invalidate_tag(from_str::<String>(tag).unwrap()).await.unwrap();
            }
            ("lock", name) => {
                let guard = seawall::lock(from_str::<String>(name).unwrap()).await.unwrap();
                self.locks.lock().await.push(guard);
            }
            (verb, rest) => return self.choose_cache(verb, rest).await,
        }
        "ok".into()
    }

    async fn choose_cache(&self, verb: &str, rest: &str) -> String {
        let (name, values) = first_word(rest);
        match name {
            "plain" => self.act(verb, values, plain(), get_plain).await,
            "derived" => self.act(verb, values, derived(), get_derived).await,
            "tagged" => self.act(verb, values, tagged(), get_tagged).await,
            "packed" => self.act(verb, values, packed(), get_packed).await,
            "zipped" => self.act(verb, values, zipped(), get_zipped).await,
            "custom" => self.act(verb, values, custom(), get_custom).await,
            "filtered" => self.act(verb, values, filtered(), get_filtered).await,
            "late" => self.act(verb, values, late(), get_late).await,
            "digested" => self.act(verb, values, digested(), get_digested).await,
            "session" => self.act(verb, values, session(), get_session).await,
            "text" => {
                let get = |query, title: String| async move { get_text(query, &title).await };
                self.act(verb, values, text(), get).await
            }
            "tuple" => {
                let get = |query, (city, page): (String, u32)| async move {
                    get_tuple(query, &city, page).await
                };
                self.act(verb, values, tuple(), get).await
            }
            _ => panic!("no such command or cache: {verb} {name}"),
        }
    }

    async fn act<K, F>(
        &self,
        verb: &str,
        values: &str,
        cache: &Cache<K, Option<Shop>>,
        get: impl FnOnce(Arc<Query>, K) -> F,
    ) -> String
    where
        K: Clone + Hash + Serialize + DeserializeOwned,
        F: Future<Output = Row>,
    {
        let values = Deserializer::from_str(values).into_iter().map(Result::unwrap);
        let values: Vec<Value> = values.collect();
        let parse = |key: &Value| from_value::<K>(key.clone()).unwrap();
        let done = match (verb, &values[..]) {
            ("get", [key, row]) => {
                let query = Query::new(Arc::clone(&self.database), row.clone());
                let before = cache.stats();
                let value = get(Arc::clone(&query), parse(key)).await;
                let value = value.map_or_else(|Failed| "failed".into(), show);
                return format!("{value} {}", source(&query, &before, &cache.stats()));
            }
            ("peek", [key]) => return cache.peek(&parse(key)).await.map_or("nothing".into(), show),
            ("put", [key, row]) => cache.put(&parse(key), row.as_str().map(Shop::named)).await,
            ("invalidate", [key]) => cache.invalidate(&parse(key)).await,
            ("expire", [key]) => cache.expire(&parse(key)).await,
            ("clear", []) => cache.clear().await,
            ("rebuild", keys) => {
                let keys: Vec<_> = keys.iter().map(parse).map(Ok::<_, Infallible>).collect();
                cache.rebuild_bloom(|| stream::iter(keys)).await.map(drop)
            }
            _ => panic!("no such command: {verb} with {values:?}"),
        };
        done.unwrap();
        "ok".into()
    }
}

fn first_word(line: &str) -> (&str, &str) {
    line.split_once(' ').unwrap_or((line, ""))
}

fn show(value: Option<Shop>) -> String {
    let Some(shop) = value else {
        return "absent".into();
    };
    assert_eq!(shop, Shop::named(&shop.name), "the value is damaged");
    shop.name
}

fn source(query: &Query, before: &Stats, after: &Stats) -> &'static str {
    if query.has_run.load(SeqCst) {
        "loaded"
    } else if after.local_hits > before.local_hits {
        "local"
    } else if after.backend_hits > before.backend_hits {
        "redis"
    } else if after.bloom_rejections > before.bloom_rejections {
        "filtered"
    } else {
        "joined"
    }
}
