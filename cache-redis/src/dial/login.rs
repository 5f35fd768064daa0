//! A new connection's first round trip: the login, the database, and the server's clock and role.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use cache_core::backend::BackendError;
use redis::{Value, cmd};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::credentials::Credentials;
use super::scheme::{is_tls, port_needs_tls};
use super::socket::Stream;
use crate::clock::Clock;
use crate::error::{ErrorReply, misconfigured, unavailable, unexpected};
use crate::reply::Reply;
use crate::resp::{self, Unread};

pub(super) enum Refusal {
    /// Other credentials might be taken.
    Login(ErrorReply),
    Io(io::Error),
    Other(BackendError),
}

/// What a connection needs of its server, beside the login.
#[derive(Clone, Copy)]
pub(crate) struct Needs<'a> {
    pub clock: Option<&'a Clock>,
    /// A name can lead to a replica, whose entries lag behind their invalidations.
    pub master: bool,
}

pub(super) async fn log_in(
    stream: &mut Stream,
    credentials: Option<&Credentials>,
    database: u32,
    Needs { clock, master }: Needs<'_>,
) -> Result<(), Refusal> {
    let mut request = Vec::new();
    credentials.iter().for_each(|it| it.command().write_packed_command(&mut request));
    if database != 0 {
        cmd("SELECT").arg(database).write_packed_command(&mut request);
    }
    cmd(if clock.is_some() { "TIME" } else { "PING" }).write_packed_command(&mut request);
    if master {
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
        return Err(if is_wrong { Refusal::Login(error) } else { of_any(error) });
    }
    if database != 0
        && let Err(error) = replies.next().await?.value
    {
        return Err(of_database(error));
    }
    take_time(replies.next().await?, clock, asked_at)?;
    if master {
        // Some hosts have no `HELLO`.
        let fields: HashMap<String, Value> = replies.next().await?.parse().unwrap_or_default();
        if fields.get("role") == Some(&Value::BulkString(b"replica".into())) {
            return Err(Refusal::Other(unavailable(
                "Redis is a READONLY replica, and not a master",
            )));
        }
    }
    Ok(())
}

/// Without a clock, the reply is that to a `PING`.
fn take_time(reply: Reply, clock: Option<&Clock>, asked_at: Instant) -> Result<(), Refusal> {
    match (reply.value, clock) {
        (Ok(time), Some(clock)) if !clock.sample(time.clone(), asked_at, Instant::now()) => {
            Err(Refusal::Other(unexpected()))
        }
        (Ok(_), _) => Ok(()),
        (Err(error), None) if error.code() == "NOPERM" => Ok(()),
        (Err(error), _) if error.code() == "NOPERM" => {
            Err(Refusal::Other(misconfigured("the Redis user lacks the grant +time")))
        }
        (Err(error), Some(_)) if error.mentions(&["unknown command"]) => Err(Refusal::Other(
            error.mistake("the server has no TIME; a sentinel needs redis+sentinel://"),
        )),
        (Err(error), _) => Err(of_any(error)),
    }
}

fn of_database(error: ErrorReply) -> Refusal {
    let is_never = error.mentions(&["out of range", "not allowed", "support", "unknown command"]);
    match error.code() {
        "NOPERM" => Refusal::Other(misconfigured("the Redis user lacks the grant +select")),
        _ if is_never => Refusal::Other(error.mistake("Redis refused the URL's database number")),
        _ => of_any(error),
    }
}

/// What is not known to be a mistake may pass, as a host's quota does.
fn of_any(error: ErrorReply) -> Refusal {
    match (error.code(), error.to_error()) {
        ("NOAUTH" | "WRONGPASS", _) => Refusal::Login(error),
        (_, mistake @ BackendError::Misconfigured(_)) => Refusal::Other(mistake),
        _ => Refusal::Other(unavailable(error.words())),
    }
}

struct Replies<'a> {
    stream: &'a mut Stream,
    input: Vec<u8>,
}

impl Replies<'_> {
    async fn next(&mut self) -> Result<Reply, Refusal> {
        loop {
            match resp::parse(&self.input) {
                Ok((frame, length)) => {
                    self.input.drain(..length);
                    return Ok(Reply::new(frame, 0));
                }
                Err(Unread::Malformed) if self.input.first().copied().is_some_and(is_tls) => {
                    return Err(Refusal::Other(port_needs_tls()));
                }
                Err(Unread::Malformed) => {
                    let why = "the server doesn't speak Redis's protocol; check the URL's port";
                    return Err(Refusal::Other(misconfigured(why)));
                }
                Err(Unread::Incomplete(_)) => {}
            }
            if self.stream.read_buf(&mut self.input).await.map_err(Refusal::Io)? == 0 {
                return Err(Refusal::Io(io::Error::other("the server closed the connection")));
            }
        }
    }
}
