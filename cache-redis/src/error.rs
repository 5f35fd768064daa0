//! Sorts Redis's errors into the engine's three kinds, and keeps keys, values and passwords out of
//! them.

use std::collections::HashSet;

use cache_core::backend::BackendError;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

const HIDDEN: &str = "…";
const MOST_WORDS: usize = 40;
/// How much of a secret is looked for in an error. A server quotes only the start of an argument.
const QUOTABLE_BYTES: usize = 4096;

/// The codes with which a server refuses every write, and so every invalidation.
const REFUSES_WRITES: [&str; 3] = ["READONLY", "NOREPLICAS", "MISCONF"];

pub(crate) fn unavailable(why: impl Into<String>) -> BackendError {
    BackendError::Unavailable(why.into())
}

pub(crate) fn misconfigured(why: impl Into<String>) -> BackendError {
    BackendError::Misconfigured(why.into())
}

pub(crate) fn unexpected() -> BackendError {
    BackendError::Refused("Redis gave a reply of an unexpected shape".into())
}

/// Why a request got no reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Its connection ended, and another may well work. The request may have run.
    Closed(BackendError),
    /// Trying again at once would not help.
    Failed(BackendError),
}

impl From<Fault> for BackendError {
    fn from(fault: Fault) -> Self {
        let (Fault::Closed(error) | Fault::Failed(error)) = fault;
        error
    }
}

impl From<BackendError> for Fault {
    fn from(error: BackendError) -> Self {
        Self::Failed(error)
    }
}

/// Makes a second attempt if the first met a connection that had just ended, as an idle one does.
pub(crate) async fn retrying<T, F>(attempt: impl Fn() -> F) -> Result<T, BackendError>
where
    F: Future<Output = Result<T, Fault>>,
{
    let mut is_last = false;
    loop {
        match attempt().await {
            Err(Fault::Closed(_)) if !is_last => is_last = true,
            outcome => return outcome.map_err(BackendError::from),
        }
    }
}

/// The first success, or else the failure that tells most.
pub(crate) async fn first_success<T>(
    calls: Vec<impl Future<Output = Result<T, BackendError>>>,
) -> Result<T, BackendError> {
    let mut calls: FuturesUnordered<_> = calls.into_iter().collect();
    let mut failure = unexpected();
    while let Some(outcome) = calls.next().await {
        match outcome {
            Err(error @ BackendError::Misconfigured(_)) => return Err(error),
            Err(error) => failure = error,
            success => return success,
        }
    }
    Err(failure)
}

/// An error that a server replied with. Its line may quote the command, so it is never shown whole.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ErrorReply(String);

impl ErrorReply {
    pub fn new(line: String) -> Self {
        // Redis 6 wraps an error that a script met in one of its own.
        let inner =
            line.strip_prefix("ERR Error running script").and_then(|it| it.split_once(" -"));
        Self(inner.map(|(_, inner)| inner.to_owned()).unwrap_or(line))
    }

    pub fn code(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }

    pub fn details(&self) -> &str {
        self.0.split_once(' ').map_or("", |(_, details)| details)
    }

    /// Whether it holds any of `phrases`, which are in lower case.
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        let line = self.0.to_lowercase();
        phrases.iter().any(|phrase| line.contains(phrase))
    }

    pub fn refuses_writes(&self) -> bool {
        REFUSES_WRITES.contains(&self.code())
    }

    /// Whether the cause is a temporary state of the server, and not the command.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN")
            || self.refuses_writes()
            || self.mentions(&["max number of clients"])
    }

    /// Hides each word after the code that could be a part of `secret`.
    pub fn hide(&mut self, secret: &[u8]) {
        let secret = String::from_utf8_lossy(&secret[..secret.len().min(QUOTABLE_BYTES)]);
        let parts = |text| str::split(text, |c: char| !c.is_alphanumeric());
        let known: HashSet<_> = parts(&secret).filter(|part| !part.is_empty()).collect();
        // A quotation may be cut short in the middle of a word.
        let is_known = |part| known.contains(part) || str::len(part) > 3 && secret.contains(part);
        let is_secret = |word| parts(word).any(is_known) || word.contains(&*secret);
        let words =
            self.details().split(' ').map(|word| if is_secret(word) { HIDDEN } else { word });
        if !secret.is_empty() {
            self.0 = [self.code()].into_iter().chain(words).collect::<Vec<_>>().join(" ");
        }
    }

    /// The server's message with any key hidden. Every key has a colon inside it, and no space.
    pub fn redacted(&self) -> String {
        let line = self.0.split(", with args").next().unwrap_or_default();
        let is_key =
            |word: &str| word.trim_end_matches(':').contains(':') && !word.starts_with("https://");
        let words = line.split(|c: char| c.is_whitespace() || c.is_control());
        let words = words.filter(|word| !word.is_empty()).take(MOST_WORDS);
        let words: Vec<_> = words.map(|word| if is_key(word) { HIDDEN } else { word }).collect();
        format!("Redis answered \"{}\"", words.join(" "))
    }

    /// A misconfiguration, with its fix and then the server's message.
    pub fn misconfiguration(&self, fix: &str) -> BackendError {
        misconfigured(format!("{fix} ({})", self.redacted()))
    }

    pub fn to_error(&self) -> BackendError {
        match self.code() {
            "NOAUTH" => self.misconfiguration("Redis asks for a password; put it in the URL"),
            "WRONGPASS" => self.misconfiguration("Redis refused the user name or the password"),
            "NOPERM" => {
                self.misconfiguration("the Redis user lacks a grant; the manual lists them")
            }
            "MOVED" => misconfigured("the server is part of a Cluster; use redis+cluster://"),
            "DENIED" => misconfigured(
                "Redis is in protected mode, and takes no connection from another host; give it a \
                 password, and put that in the URL",
            ),
            _ if self.is_transient() => unavailable(self.redacted()),
            _ => BackendError::Refused(self.redacted()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str, secret: &str) -> String {
        let mut reply = ErrorReply::new(line.into());
        reply.hide(secret.as_bytes());
        reply.redacted().replace("Redis answered ", "").trim_matches('"').to_owned()
    }

    #[test]
    fn a_servers_words_are_kept_less_keys_values_and_passwords() {
        for (line, secret, shown) in [
            ("ERR over quota: see https://a.test/b", "", "ERR over quota: see https://a.test/b"),
            ("NOPERM no access to the 'cache:user:7' key", "", "NOPERM no access to the … key"),
            (
                "ERR unknown command 'x', with args beginning with: '7'",
                "",
                "ERR unknown command 'x'",
            ),
            (r#"ERR too big: {\"to\":\"Ann Leeu"#, r#"{"to":"Ann Leeuw"}"#, "ERR too big: … …"),
            ("ERR bad value 42", "42", "ERR bad value …"),
            ("WRONGPASS token=?!# has expired", "?!#", "WRONGPASS … has expired"),
            ("ERR a\u{1b}[2J\tb", "", "ERR a [2J b"),
        ] {
            assert_eq!(words(line, secret), shown);
        }
    }

    #[test]
    fn redis_6_hides_no_code_inside_a_scripts_error() {
        let line = "ERR Error running script (call to f_1): @user_script:4: -READONLY You can't";
        assert!(ErrorReply::new(line.into()).refuses_writes());
    }
}
