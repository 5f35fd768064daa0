//! Settings from the environment, as people type them there.
#![allow(missing_docs)]

use std::env::{self, VarError};
use std::fmt::Display;
use std::time::Duration;

use crate::error::InitError;

pub fn invalid(setting: &'static str, problem: impl Display) -> InitError {
    InitError::Setting { setting, problem: problem.to_string() }
}

/// A variable that is blank counts as unset.
pub fn text(name: &'static str) -> Result<Option<String>, InitError> {
    match env::var(name) {
        Ok(text) => {
            let text = text.trim().trim_matches(['"', '\'']);
            Ok((!text.is_empty()).then(|| text.to_owned()))
        }
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(invalid(name, "it is not UTF-8")),
    }
}

pub(crate) fn parsed<T>(
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, InitError> {
    text(name)?.as_deref().map(parse).transpose().map_err(|problem| invalid(name, problem))
}

pub fn duration(name: &'static str) -> Result<Option<Duration>, InitError> {
    parsed(name, |text| cache_policy::parse_duration(name, text))
}
