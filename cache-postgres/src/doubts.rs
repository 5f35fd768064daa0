//! PostgreSQL's own reasons why a statement is not followed, each with its fix.

use cache_sql::Doubt;

const SET_IT: &str = "begin a transaction in the function, set it there from an argument";

pub(crate) fn unwatched(table: &str) -> Doubt {
    Doubt::Unreported(format!(
        "the table {table:?} is not watched, or its triggers are off; call \
         `seawall::postgres::watch` for it"
    ))
}

/// A materialized view, a foreign table, a sequence or a catalog.
pub(crate) fn unwatchable(name: &str) -> Doubt {
    Doubt::Unreported(format!(
        "{name:?} is no table that can be watched; to leave it to the `ttl`, {}",
        Doubt::UNTRACKED
    ))
}

/// `None` where only run time knows which setting.
pub(crate) fn reads_setting(name: Option<String>) -> Doubt {
    Doubt::Unshareable(match name {
        Some(name) => format!(
            "it reads the setting {name:?}, which the load has not set; {SET_IT} with `set_config`, \
             and read in that transaction"
        ),
        None => "it reads a setting whose name is computed; give `current_setting` the name as a literal"
            .to_owned(),
    })
}

pub(crate) fn other_session() -> Doubt {
    Doubt::Unshareable(format!(
        "its connection has a temporary table, or another role, search path or time zone than at \
         `follow`; {SET_IT} with `SET LOCAL`, and read in that transaction"
    ))
}
