//! Why a statement is not followed, and what becomes of its value.
#![allow(missing_docs)]

use std::fmt::{self, Display};

use cache_core::database::Followed;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Doubt {
    /// A function with this name may read any table.
    HidesReads(String),
    /// Changes to what it reads are not reported. With the cause and the fix.
    Unreported(String),
    Writes,
    /// A function with this name answers for its connection.
    ReadsSession(String),
    /// It may see what another run of the load would not. With the cause and the fix.
    Unshareable(String),
    OtherServer,
    Opaque,
    /// With the cause.
    Unanalysed(String),
}

impl Doubt {
    /// The fix for a statement that can never be followed.
    pub const UNTRACKED: &str = "run the statement in `seawall::untracked`";

    pub fn outcome(&self) -> Followed {
        match self {
            Self::HidesReads(_) | Self::Unreported(_) => Followed::Not,
            _ => Followed::Privately,
        }
    }
}

impl Display for Doubt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let untracked = Self::UNTRACKED;
        formatter.write_str(match self.outcome() {
            Followed::Not => "its value lasts a second, since ",
            _ => "its value is not stored, since ",
        })?;
        match self {
            Self::HidesReads(name) => write!(
                formatter,
                "the function {name:?} hides what it reads; name that with `Db::depends_on_row` or \
                 `depends_on_table`, and {untracked}"
            ),
            Self::Unreported(cause) | Self::Unshareable(cause) => formatter.write_str(cause),
            Self::Writes => write!(
                formatter,
                "it writes, locks rows or is no query; if the value doesn't depend on it, {untracked}"
            ),
            Self::ReadsSession(name) => {
                write!(formatter, "the function {name:?} reads the state of its connection")
            }
            Self::OtherServer => formatter.write_str(
                "its connection is to another server than the one that is followed, as for a moment \
                 after a restart or a failover; if that goes on, point the pool at the primary alone",
            ),
            Self::Opaque => {
                formatter.write_str("nothing shows what it reads; send one query at a time")
            }
            Self::Unanalysed(cause) => write!(formatter, "it could not be analysed: {cause}"),
        }
    }
}
