//! Splits SQL into tokens, and quotes text for it.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// A keyword or a name without quotes, in lower case.
    Word(String),
    /// A name in quotes.
    Quoted(String),
    /// A string. Escapes with a backslash are left as they are, but for that of a backslash.
    Text(String),
    Number(String),
    Parameter(usize),
    /// An operator, `::`, or one mark of punctuation.
    Symbol(String),
}

impl Token {
    pub fn name(&self) -> Option<&str> {
        if let Self::Word(name) | Self::Quoted(name) = self { Some(name) } else { None }
    }

    /// Whether it is this keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        matches!(self, Self::Word(own) | Self::Symbol(own) if own == text)
    }

    /// Whether it is one of these, which are separated by spaces.
    pub fn is_any(&self, list: &str) -> bool {
        list.split(' ').any(|text| self.is(text))
    }
}

pub(crate) fn tokens(sql: &str) -> impl Iterator<Item = Token> {
    let mut rest = sql;
    std::iter::from_fn(move || {
        rest = skip_blanks(rest);
        let (token, after) = next_token(rest)?;
        rest = after;
        Some(token)
    })
}

/// The same statement, with each parameter's number raised by `offset`.
pub(crate) fn shift_parameters(mut sql: &str, offset: usize) -> String {
    let mut shifted = String::with_capacity(sql.len());
    while let Some((token, rest)) = next_token(skip_blanks(sql)) {
        match token {
            Token::Parameter(number) => shifted += &format!(" ${}", number.saturating_add(offset)),
            _ => shifted += &sql[..sql.len() - rest.len()],
        }
        sql = rest;
    }
    shifted
}

fn skip_blanks(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '\x0b');
        if sql.starts_with("--") {
            sql = sql.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if sql.starts_with("/*") {
            sql = after_comment(sql);
        } else {
            return sql;
        }
    }
}

/// Comments nest.
fn after_comment(sql: &str) -> &str {
    let (mut depth, mut at) = (0, 0);
    while let Some(pair) = sql.as_bytes().get(at..at + 2) {
        let step = i32::from(pair == b"/*") - i32::from(pair == b"*/");
        depth += step;
        at += if step == 0 { 1 } else { 2 };
        if depth == 0 {
            return &sql[at..];
        }
    }
    ""
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii()
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn next_token(sql: &str) -> Option<(Token, &str)> {
    let first = sql.chars().next()?;
    let with = |make: fn(String) -> Token, (text, rest): (String, _)| (make(text), rest);
    let symbol = |length| (Token::Symbol(sql[..length].to_owned()), &sql[length..]);
    Some(match first {
        '\'' => with(Token::Text, until_quote(&sql[1..], '\'', false)),
        '"' => with(Token::Quoted, until_quote(&sql[1..], '"', false)),
        'e' | 'E' if sql[1..].starts_with('\'') => {
            with(Token::Text, until_quote(&sql[2..], '\'', true))
        }
        '$' => after_dollar(sql).unwrap_or_else(|| symbol(1)),
        '0'..='9' => {
            let (number, rest) = split_while(sql, |c| c.is_ascii_digit() || c == '.');
            (Token::Number(number.to_owned()), rest)
        }
        _ if is_in_word(first) => {
            let (word, rest) = split_while(sql, |c| is_in_word(c) || c == '$');
            (Token::Word(word.to_ascii_lowercase()), rest)
        }
        ':' if sql.starts_with("::") => symbol(2),
        _ => {
            let is_in_operator = |at: &usize| {
                let rest = &sql.as_bytes()[*at..];
                rest.first().is_some_and(|byte| b"+-*/<>=~!@#%^&|`?".contains(byte))
                    && !(rest.starts_with(b"--") || rest.starts_with(b"/*"))
            };
            symbol((0..).take_while(is_in_operator).count().max(1))
        }
    })
}

fn until_quote(sql: &str, quote: char, has_escapes: bool) -> (String, &str) {
    let mut text = String::new();
    let mut characters = sql.chars();
    while let Some(character) = characters.next() {
        if character == '\\' && has_escapes {
            let escaped = characters.next();
            text.extend(escaped.filter(|it| !['\\', quote].contains(it)).map(|_| '\\'));
            text.extend(escaped);
        } else if character != quote {
            text.push(character);
        } else if characters.as_str().starts_with(quote) {
            text.extend(characters.next());
        } else {
            break;
        }
    }
    (text, characters.as_str())
}

/// A parameter, or a string between two tags.
fn after_dollar(sql: &str) -> Option<(Token, &str)> {
    let (digits, rest) = split_while(&sql[1..], |c| c.is_ascii_digit());
    if !digits.is_empty() {
        return Some((Token::Parameter(digits.parse().ok()?), rest));
    }
    let (name, rest) = split_while(&sql[1..], is_in_word);
    let body = rest.strip_prefix('$')?;
    let (text, rest) = body.split_once(&sql[..name.len() + 2]).unwrap_or((body, ""));
    Some((Token::Text(text.to_owned()), rest))
}

/// A string that means the same under any `standard_conforming_strings`. No name or text can hold a
/// NUL, so its stand-in matches nothing.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\u{fffd}"))
}

pub(crate) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The start of a statement, for a log. Its strings and numbers could be secrets, and are left out.
pub(crate) fn outline(sql: &str) -> String {
    let show = |token| match token {
        Token::Word(text) | Token::Symbol(text) => text,
        Token::Quoted(name) => identifier(&name),
        Token::Text(_) | Token::Number(_) => "?".to_owned(),
        Token::Parameter(number) => format!("${number}"),
    };
    tokens(sql).take(60).map(show).collect::<Vec<_>>().join(" ").replace(" . ", ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_strings_hide_what_is_in_them() {
        let sql =
            "SELECT/* a /* ; */ ; */'a;''b', E'\\';', $x$;$$;$x$, \"A;\"\"\" -- ;\r\n=-$12::é";
        assert_eq!(outline(sql), "select ? , ? , ? , \"A;\"\"\" =- $12 :: é");
    }

    #[test]
    fn quoted_text_comes_back_whole() {
        for text in ["", "a'b", "\\", "\\'; DROP TABLE t; --", "\"", "$$", "茶\n"] {
            assert_eq!(tokens(&literal(text)).collect::<Vec<_>>(), [Token::Text(text.into())]);
            assert_eq!(tokens(&identifier(text)).collect::<Vec<_>>(), [Token::Quoted(text.into())]);
        }
    }

    #[test]
    fn only_parameters_are_shifted() {
        assert_eq!(shift_parameters("a$1='$1'||$2 -- $3", 10), "a$1='$1'|| $12");
    }

    #[test]
    fn any_text_ends() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = ["'", "\"", "$", "e", "/*", "*/", "--", "\\", "é", "1", ":", " ", "=", "\0"];
        for _ in 0..20_000 {
            let sql: String = (0..8).map(|_| parts[random.usize(..parts.len())]).collect();
            assert!(tokens(&sql).count() <= sql.len(), "{sql:?}");
        }
    }
}
