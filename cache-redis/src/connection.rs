//! One connection to one server, and its view of that server's clock.
//!
//! A command that may have run is never sent again, which keeps every grant unique.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cache_core::backend::{BackendError, Result};
use futures_util::FutureExt;
use futures_util::future::join;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, Value, cmd};

use crate::address::{Endpoint, Login};
use crate::error::{from_code, from_redis, unexpected};
use crate::group::Group;
use crate::header::Millis;

const RESAMPLE_AFTER: Duration = Duration::from_secs(5);
const RECHECK_AFTER: Duration = Duration::from_millis(100);

/// What a server answered, which may be an error of its own.
pub(crate) struct Reply {
    pub value: Value,
    /// The server's time, or a little later, so that no lifetime is overstated.
    pub now: Millis,
}

impl Reply {
    pub fn error_code(&self) -> Option<&str> {
        match &self.value {
            Value::ServerError(error) => Some(error.code()),
            _ => None,
        }
    }

    pub fn into_value(self) -> Result<Value> {
        match self.error_code() {
            Some(code) => Err(from_code(code)),
            None => Ok(self.value),
        }
    }

    pub fn parse<T: FromRedisValue>(self) -> Result<T> {
        T::from_redis_value(self.into_value()?).map_err(|_| unexpected())
    }
}

struct Activity {
    waiting: usize,
    /// The last reply, or the request that ended a lull.
    progress_at: Instant,
    /// A `TIME` reply, and when it was asked for.
    sample: (Millis, Instant),
    resample_at: Instant,
}

pub(crate) struct Connection {
    inner: MultiplexedConnection,
    activity: Mutex<Activity>,
    /// How long the server may be silent before new requests go to a new connection.
    patience: Duration,
    broken: AtomicBool,
    /// The group that callers are joining.
    pub forming: Mutex<Option<Group>>,
}

/// Counts a request while it waits. One that is given up after a long silence retires the connection.
struct Waiting<'a>(&'a Connection);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.waiting -= 1;
        if activity.progress_at.elapsed() >= self.0.patience {
            self.0.broken.store(true, Relaxed);
        }
    }
}

impl Connection {
    pub async fn open(login: &Login, endpoint: &Endpoint, timeout: Duration) -> Result<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(timeout * 8))
            .set_response_timeout(None)
            .set_pipeline_buffer_size(4096);
        let client = login.at(endpoint).and_then(Client::open).map_err(from_redis)?;
        let inner = client.get_multiplexed_async_connection_with_config(&config).await;
        let now = Instant::now();
        Ok(Self {
            inner: inner.map_err(from_redis)?,
            activity: Mutex::new(Activity {
                waiting: 0,
                progress_at: now,
                sample: (0, now),
                resample_at: now,
            }),
            // A little short of the engine's deadline, whose expiry must count.
            patience: timeout * 9 / 10,
            broken: AtomicBool::new(false),
            forming: Mutex::default(),
        })
    }

    pub fn is_usable(&self) -> bool {
        let mut activity = self.activity.lock();
        let silence = activity.progress_at.elapsed();
        let is_dead = match activity.waiting {
            // Once the server has closed it, a command fails at its first poll.
            0 if silence >= RECHECK_AFTER => {
                activity.progress_at = Instant::now();
                let ping = self.inner.clone().send_packed_command(&cmd("PING")).now_or_never();
                matches!(ping, Some(Err(_)))
            }
            0 => false,
            _ => silence >= self.patience,
        };
        if is_dead {
            self.broken.store(true, Relaxed);
        }
        !self.broken.load(Relaxed)
    }

    pub fn idle_for(&self) -> Duration {
        self.activity.lock().progress_at.elapsed()
    }

    pub fn is_busy(&self) -> bool {
        self.activity.lock().waiting > 0
    }

    /// The server's time. The first sample must have been taken.
    pub fn now(&self) -> Millis {
        server_time(self.activity.lock().sample, Instant::now())
    }

    pub async fn sample_clock(&self) -> Result<()> {
        let asked_at = Instant::now();
        let value = self.inner.clone().send_packed_command(&cmd("TIME")).await;
        let reply = Reply { value: value.map_err(from_redis)?, now: 0 };
        let wrong = |why: &str| Err(BackendError::Misconfigured(why.to_owned()));
        match reply.error_code() {
            Some("NOPERM") => return wrong("the Redis user lacks the grant +time"),
            Some("ERR") => {
                return wrong("the server has no TIME; a sentinel needs redis+sentinel://");
            }
            _ => {}
        }
        let (seconds, micros): (u64, u64) = reply.parse()?;
        let millis = seconds.saturating_mul(1000).saturating_add(micros.div_ceil(1000));
        let mut activity = self.activity.lock();
        (activity.sample, activity.resample_at) = ((millis, asked_at), asked_at + RESAMPLE_AFTER);
        Ok(())
    }

    /// Whether this request should sample the clock too, which only one does at a time.
    fn start(&self) -> (Waiting<'_>, bool) {
        let now = Instant::now();
        let mut activity = self.activity.lock();
        if activity.waiting == 0 {
            activity.progress_at = now;
        }
        activity.waiting += 1;
        let resamples = activity.sample.0 != 0 && now >= activity.resample_at;
        if resamples {
            activity.resample_at = now + RESAMPLE_AFTER;
        }
        (Waiting(self), resamples)
    }

    async fn exchange(
        &self,
        request: impl Future<Output = redis::RedisResult<Value>>,
    ) -> Result<Reply> {
        let (_waiting, resamples) = self.start();
        let value = match resamples {
            // Sent together, so that it costs no round trip. The old sample does if it fails.
            true => join(Box::pin(self.sample_clock()), request).await.1,
            false => request.await,
        };
        let value = value.map_err(from_redis).inspect_err(|_| self.broken.store(true, Relaxed))?;
        let mut activity = self.activity.lock();
        activity.progress_at = Instant::now();
        let reply = Reply { value, now: server_time(activity.sample, activity.progress_at) };
        // The name may lead to the new master now.
        if reply.error_code() == Some("READONLY") {
            self.broken.store(true, Relaxed);
        }
        Ok(reply)
    }

    pub async fn send(&self, command: &Cmd) -> Result<Reply> {
        self.exchange(self.inner.clone().send_packed_command(command)).await
    }

    /// Sends the commands with no other between them, and gives each reply.
    pub async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Reply>> {
        let mut inner = self.inner.clone();
        let request = inner.send_packed_commands(commands, 0, commands.len());
        let Reply { value, now } = self.exchange(request.map(|all| all.map(Value::Array))).await?;
        let values = value.into_sequence().map_err(|_| unexpected())?;
        Ok(values.into_iter().map(|value| Reply { value, now }).collect())
    }
}

fn server_time((millis, asked_at): (Millis, Instant), now: Instant) -> Millis {
    let elapsed = now.saturating_duration_since(asked_at).as_micros().div_ceil(1000);
    millis.saturating_add(elapsed as Millis)
}
