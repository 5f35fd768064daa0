//! What is known of one statement.

use std::fmt::{self, Display};

use cache_core::database::Followed;

use super::probe::Probe;

pub(crate) struct Analysis {
    pub effects: Effects,
    /// `None` if only its effects were asked for, or a doubt makes its value private anyway.
    pub reads: Option<Reads>,
    pub doubts: Vec<Doubt>,
}

/// What a query does besides reading.
#[derive(Clone, Default)]
pub(crate) struct Effects {
    pub may_write: bool,
    pub changes_session: bool,
    /// The settings that its own text sets.
    pub sets: Vec<String>,
}

pub(crate) struct Reads {
    pub tables: Vec<TableRead>,
    pub probe: Probe,
    pub can_use_replica: bool,
}

#[derive(PartialEq)]
pub(crate) struct TableRead {
    /// The oid of the table, or of the one that it is a partition of.
    pub root: u32,
    pub name: String,
    pub rows: Rows,
}

#[derive(PartialEq)]
pub(crate) enum Rows {
    /// Those whose hashes are at this place in the probe's answer.
    Probed { place: usize, described: String },
    /// All of them, for this reason.
    All(String),
}

/// Why a statement is not followed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Doubt {
    Unwatched(String),
    /// A materialized view, a foreign table, a sequence or a catalog.
    Unwatchable(String),
    HidesReads(String),
    Writes,
    /// `None` where only run time knows which setting.
    ReadsSetting(Option<String>),
    ReadsSession(String),
    OtherSession,
    OtherServer,
    Opaque,
    /// With the cause.
    Unanalysed(String),
}

impl Doubt {
    /// What becomes of the value.
    pub fn outcome(&self) -> Followed {
        match self {
            Self::Unwatched(_) | Self::Unwatchable(_) | Self::HidesReads(_) => Followed::Not,
            _ => Followed::Privately,
        }
    }
}

impl Display for Doubt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNTRACKED: &str = "run the statement in `seawall::untracked`";
        const SET_IT: &str = "begin a transaction in the function, set it there from an argument";
        formatter.write_str(match self.outcome() {
            Followed::Not => "its value lasts a second, since ",
            _ => "its value is not stored, since ",
        })?;
        match self {
            Self::Unwatched(table) => write!(
                formatter,
                "the table {table:?} is not watched, or its triggers are off; call \
                 `seawall::postgres::watch` for it"
            ),
            Self::Unwatchable(name) => write!(
                formatter,
                "{name:?} is no table that can be watched; to leave it to the `ttl`, {UNTRACKED}"
            ),
            Self::HidesReads(name) => write!(
                formatter,
                "the function {name:?} hides what it reads; name that with `Db::depends_on_row` or \
                 `depends_on_table`, and {UNTRACKED}"
            ),
            Self::Writes => write!(
                formatter,
                "it writes, locks rows or is no query; if the value doesn't depend on it, {UNTRACKED}"
            ),
            Self::ReadsSetting(Some(name)) => write!(
                formatter,
                "it reads the setting {name:?}, which the load has not set; {SET_IT} with \
                 `set_config`, and read in that transaction"
            ),
            Self::ReadsSetting(None) => formatter.write_str(
                "it reads a setting whose name is computed; give `current_setting` the name as a literal",
            ),
            Self::ReadsSession(name) => {
                write!(formatter, "the function {name:?} reads the state of its connection")
            }
            Self::OtherSession => write!(
                formatter,
                "its connection has a temporary table, or another role, search path or time zone than \
                 at `follow`; {SET_IT} with `SET LOCAL`, and read in that transaction"
            ),
            Self::OtherServer => formatter.write_str(
                "its connection is to another server than the one that is followed, as for a moment \
                 after a restart or a failover; if that goes on, point the pool at the primary alone",
            ),
            Self::Opaque => {
                formatter.write_str("no plan shows what it reads; send one query at a time")
            }
            Self::Unanalysed(cause) => write!(formatter, "it could not be analysed: {cause}"),
        }
    }
}
