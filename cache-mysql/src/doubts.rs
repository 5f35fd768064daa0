//! MySQL's own reasons why a statement is not followed, each with its fix.

use cache_sql::Doubt;
use cache_sql::dialect::TOO_LONG;

const UNTRACKED: &str = Doubt::UNTRACKED;

/// It may be a temporary table, or one of the server's own that shows a session's state.
pub(crate) fn unknown_table(name: &str) -> Doubt {
    Doubt::Unshareable(format!(
        "{name:?} is no table that can be followed: it is temporary, the server's own, newer than \
         the last poll, or hidden from the user. Grant SELECT on it, or {UNTRACKED}"
    ))
}

/// It may call a function that reads a variable.
pub(crate) fn hidden_view(name: &str) -> Doubt {
    Doubt::Unshareable(format!(
        "the user can't see what the view {name:?} reads; GRANT SHOW VIEW on it"
    ))
}

pub(crate) fn hidden_function(name: &str) -> Doubt {
    Doubt::Unshareable(format!(
        "the function {name:?} hides what it reads, and may read the state of its connection. If it \
         doesn't, name its rows with `Db::depends_on_row` or `depends_on_table`, and {UNTRACKED}"
    ))
}

pub(crate) fn reads_variable(name: &str) -> Doubt {
    let fix = match name.starts_with("@@") {
        true => "bind its value instead",
        false => {
            "begin a transaction in the function, run `SET @name = ?` there with an argument, \
                  and read in that transaction"
        }
    };
    Doubt::Unshareable(format!("it reads the variable {name:?}, which the load has not set; {fix}"))
}

pub(crate) fn other_session() -> Doubt {
    Doubt::Unshareable(
        "its connection has a temporary table or an open transaction, or another database, user, \
         sql_mode, time zone, collation or isolation than at `follow`; set those only in the pool's \
         `after_connect`"
            .to_owned(),
    )
}

pub(crate) fn too_long() -> Doubt {
    Doubt::Unanalysed(format!("it is {TOO_LONG}"))
}

/// `what` must quote nothing of the statement, which could be a secret.
pub(crate) fn unknown_syntax(what: &str) -> Doubt {
    Doubt::Unanalysed(format!(
        "it has {what}. Write it otherwise, or name its rows with `Db::depends_on_row` or \
         `depends_on_table` and {UNTRACKED}"
    ))
}
