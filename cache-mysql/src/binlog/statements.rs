//! What a statement in the binlog may have changed. It is in any dialect and character set that the
//! server takes, so it is not parsed: a definition can't change unless the statement has its name.

use crate::bytes::Bytes;
use crate::lexer::is_among;

const PLAIN_EVENT: u8 = 2;
const COMPRESSED_EVENT: u8 = 165;

#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Nothing,
    /// What users may see, and so the catalog.
    Privileges,
    /// The definitions and rows of what it names.
    Named,
    /// Any row, but no definition. It commits rows that were logged earlier, or has writes in place of
    /// their rows, which triggers and functions can take anywhere.
    AnyRow,
    Anything,
}

pub(crate) struct LoggedStatement {
    /// The one that a name without a dot is in.
    pub database: String,
    /// In lower case.
    text: String,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_'
}

/// What a comment of the form `/*! … */` holds is no comment to the server.
fn skip_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let end = match text {
            _ if text.starts_with("/*!") || text.starts_with("/*m!") => return text,
            _ if text.starts_with("/*") => "*/",
            _ if text.starts_with("--") || text.starts_with('#') => "\n",
            _ => return text,
        };
        text = text[1..].split_once(end).map_or("", |(_, rest)| rest);
    }
}

impl LoggedStatement {
    /// `None` if this type of event holds no statement, or it can't be read.
    pub fn of(event_type: u8, data: &[u8]) -> Option<Self> {
        let mut bytes =
            Bytes([PLAIN_EVENT, COMPRESSED_EVENT].contains(&event_type).then_some(data)?);
        let _thread_and_duration = bytes.take(8)?;
        let name_length = bytes.number(1)?;
        let _error = bytes.take(2)?;
        let settings_length = bytes.number(2)?;
        bytes.take(settings_length)?;
        let database = String::from_utf8_lossy(bytes.take(name_length)?).into_owned();
        let _nul = bytes.take(1)?;
        let text = if event_type == PLAIN_EVENT { bytes.0.to_vec() } else { bytes.unpack()? };
        Some(Self { database, text: String::from_utf8_lossy(&text).to_lowercase() })
    }

    pub fn effect(&self) -> Effect {
        let text = skip_comments(&self.text).trim_start_matches("/*m!");
        let mut words = text.split(|c| !is_in_word(c)).filter(|word| !word.is_empty());
        let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let makes_table = is_among(second, "table temporary")
            || (second == "or" && words.nth(1).is_some_and(|it| is_among(it, "table temporary")));
        match (first, second) {
            ("xa", "commit") | ("insert" | "replace" | "update" | "delete", _) => Effect::AnyRow,
            ("grant" | "revoke", _)
            | ("flush", "privileges")
            | ("set", "password" | "default")
            | ("create" | "alter" | "drop" | "rename", "user" | "role") => Effect::Privileges,
            // Under the row format, such a statement is logged as a plain CREATE and its rows.
            ("create", _) if makes_table && words.any(|it| it == "select") => Effect::Anything,
            _ if is_among(first, "create alter drop rename truncate repair") => Effect::Named,
            ("analyze", "table" | "tables") => Effect::Nothing,
            _ if is_among(first, "begin commit rollback savepoint xa optimize flush") => {
                Effect::Nothing
            }
            _ => Effect::Anything,
        }
    }

    /// It errs towards yes. A name that could be spelt in another way always counts as there.
    pub fn may_name(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        let is_whole = |(at, _): (usize, &str)| {
            let continues = |c: char| is_in_word(c) || c.is_ascii_digit();
            !self.text[..at].ends_with(is_in_word)
                && !self.text[at + name.len()..].starts_with(continues)
        };
        !name.is_ascii()
            || name.contains(['`', '"'])
            || self.text.match_indices(&name).any(is_whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(text: &str) -> LoggedStatement {
        LoggedStatement::of(PLAIN_EVENT, &[&[0; 14], text.as_bytes()].concat()).unwrap()
    }

    #[test]
    fn a_statements_first_words_tell_its_effect() {
        for (text, effect) in [
            ("BEGIN", Effect::Nothing),
            ("ROLLBACK TO `a`", Effect::Nothing),
            ("XA END X'61',X'',1", Effect::Nothing),
            ("XA COMMIT X'61',X'',1", Effect::AnyRow),
            ("/* drop */ -- alter\r\n# x\n UPDATE t SET a = 1", Effect::AnyRow),
            ("rename /* gh-ost */ table a to b", Effect::Named),
            ("/*!40000 ALTER TABLE t DISABLE KEYS */", Effect::Named),
            ("CREATE VIEW v AS SELECT 1", Effect::Named),
            ("CREATE OR REPLACE TABLE t SELECT f()", Effect::Anything),
            ("ANALYZE UPDATE t SET a = 1", Effect::Anything),
            ("SET STATEMENT a = 1 FOR DELETE FROM t", Effect::Anything),
            ("SELECT `app`.`f`()", Effect::Anything),
            ("REVOKE ALL ON *.* FROM a", Effect::Privileges),
            ("/* open", Effect::Anything),
        ] {
            assert_eq!(logged(text).effect(), effect, "{text}");
        }
    }

    #[test]
    fn a_name_counts_only_as_a_whole() {
        let swap = logged("RENAME TABLE app.`Order Items` TO _shops_del, t2 TO t");
        for (name, is_named) in [
            ("order items", true),
            ("t", true),
            ("app", true),
            ("shops", false),
            ("ap", false),
            ("é", true),
        ] {
            assert_eq!(swap.may_name(name), is_named, "{name}");
        }
    }
}
