//! A new connection's first round trip: the login, the database, and the server's clock, version
//! and role.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use cache_core::backend::BackendError;
use redis::{Value, cmd, from_redis_value_ref};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::credentials::Credentials;
use super::scheme::{is_tls, port_needs_tls};
use super::socket::Stream;
use crate::clock::Clock;
use crate::error::{ErrorReply, misconfigured, unavailable, unexpected};
use crate::reply::Reply;
use crate::resp::{self, Limits, ParseError};

const LIMITS: Limits = Limits { bytes: 1 << 20, items: 4096 };
const OLDEST: (u32, u32) = (6, 2);

/// Why a connection could not be opened.
pub(super) enum OpenError {
    /// The login was refused. Newer credentials might work.
    Login(ErrorReply),
    Io(io::Error),
    Other(BackendError),
}

/// What a connection needs of its server, beside the login.
#[derive(Clone, Copy)]
pub(crate) struct Requirements<'a> {
    pub clock: Option<&'a Clock>,
    /// Whether it must be a master outside any Cluster. A host name can resolve to a replica, which
    /// hears of invalidations late.
    pub master: bool,
}

pub(super) async fn log_in(
    stream: &mut Stream,
    credentials: Option<&Credentials>,
    database: u32,
    Requirements { clock, master }: Requirements<'_>,
) -> Result<(), OpenError> {
    let mut request = Vec::new();
    if let Some(credentials) = credentials {
        credentials.command().write_packed_command(&mut request);
    }
    if database != 0 {
        cmd("SELECT").arg(database).write_packed_command(&mut request);
    }
    cmd(if clock.is_some() { "TIME" } else { "PING" }).write_packed_command(&mut request);
    if clock.is_some() {
        cmd("HELLO").arg(2).write_packed_command(&mut request);
    }
    let asked_at = Instant::now();
    // A server that has hung up may have said why, which the read will find.
    if stream.write_all(&request).await.is_ok() {
        let _ = stream.flush().await;
    }

    let mut replies = Replies { stream, input: Vec::new() };
    if let Some(credentials) = credentials
        && let Err(mut error) = replies.next().await?.value
    {
        // Not every host answers a wrong password with `WRONGPASS`.
        let is_wrong = error.mentions(&["password", "token", "auth"]) && error.code() == "ERR";
        error.hide(credentials.password.as_bytes());
        return Err(if is_wrong { OpenError::Login(error) } else { classify(error) });
    }
    if database != 0
        && let Err(error) = replies.next().await?.value
    {
        return Err(classify_select_error(error));
    }
    record_time(replies.next().await?, clock, asked_at)?;
    if clock.is_some() {
        check_greeting(replies.next().await?, master).map_err(OpenError::Other)?;
    }
    Ok(())
}

/// Judges the reply to `HELLO`, which some hosts don't have.
fn check_greeting(reply: Reply, needs_master: bool) -> Result<(), BackendError> {
    let fields: HashMap<String, Value> = reply.parse().unwrap_or_default();
    let field = |name: &str| from_redis_value_ref::<String>(fields.get(name)?).ok();
    let version = field("version").and_then(|version| {
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    });
    if version.is_some_and(|version| version < OLDEST) {
        Err(misconfigured("the server is older than Redis 6.2; upgrade it"))
    } else if needs_master && field("mode").is_some_and(|mode| mode == "cluster") {
        Err(misconfigured("the server is part of a Cluster; use redis+cluster://"))
    } else if needs_master && field("role").is_some_and(|role| role == "replica") {
        Err(unavailable("Redis is a READONLY replica, and not a master"))
    } else {
        Ok(())
    }
}

/// Records the reply to `TIME`. Without a clock, it is the reply to a `PING`.
fn record_time(reply: Reply, clock: Option<&Clock>, asked_at: Instant) -> Result<(), OpenError> {
    match (reply.value, clock) {
        (Ok(time), Some(clock)) if !clock.sample(time.clone(), asked_at, Instant::now()) => {
            Err(OpenError::Other(unexpected()))
        }
        (Ok(_), _) => Ok(()),
        (Err(error), None) if error.code() == "NOPERM" => Ok(()),
        (Err(error), _) if error.code() == "NOPERM" => {
            Err(OpenError::Other(misconfigured("the Redis user lacks the grant +time")))
        }
        (Err(error), Some(_)) if error.mentions(&["unknown command"]) => Err(OpenError::Other(
            error.misconfiguration("the server has no TIME; a sentinel needs redis+sentinel://"),
        )),
        (Err(error), _) => Err(classify(error)),
    }
}

fn classify_select_error(error: ErrorReply) -> OpenError {
    let is_permanent =
        error.mentions(&["out of range", "not allowed", "support", "unknown command"]);
    match error.code() {
        "NOPERM" => OpenError::Other(misconfigured("the Redis user lacks the grant +select")),
        _ if is_permanent => {
            OpenError::Other(error.misconfiguration("Redis refused the URL's database number"))
        }
        _ => classify(error),
    }
}

/// An error that is not a known misconfiguration counts as transient, as a host's quota is.
fn classify(error: ErrorReply) -> OpenError {
    match (error.code(), error.to_error()) {
        ("NOAUTH" | "WRONGPASS", _) => OpenError::Login(error),
        (_, error @ BackendError::Misconfigured(_)) => OpenError::Other(error),
        _ => OpenError::Other(unavailable(error.redacted())),
    }
}

struct Replies<'a> {
    stream: &'a mut Stream,
    input: Vec<u8>,
}

impl Replies<'_> {
    async fn next(&mut self) -> Result<Reply, OpenError> {
        loop {
            match resp::parse(&self.input, LIMITS) {
                Ok((frame, length)) => {
                    self.input.drain(..length);
                    return Ok(Reply::new(frame, 0));
                }
                Err(ParseError::Malformed) if self.input.first().copied().is_some_and(is_tls) => {
                    return Err(OpenError::Other(port_needs_tls()));
                }
                Err(ParseError::Malformed | ParseError::TooLarge) => {
                    let why = "the server doesn't speak Redis's protocol; check the URL's port";
                    return Err(OpenError::Other(misconfigured(why)));
                }
                Err(ParseError::Incomplete(_)) => {}
            }
            if self.stream.read_buf(&mut self.input).await.map_err(OpenError::Io)? == 0 {
                return Err(OpenError::Io(io::Error::other("the server closed the connection")));
            }
        }
    }
}
