//! Splits SQL into tokens, and asks simple things of them.

use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer, Word};

/// Without blanks and comments. `None` if it is no SQL, or the server may split it otherwise, as where
/// it runs a comment.
pub(crate) fn tokens(sql: &str) -> Option<Vec<Token>> {
    if sql.contains("/*!") || sql.contains("/*M!") {
        return None;
    }
    let mut tokens = Tokenizer::new(&MySqlDialect {}, sql).tokenize().ok()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    (!tokens.iter().any(is_number_and_word)).then_some(tokens)
}

/// The server reads `1.0OR` and `1e1OR` as two tokens each, and the lexer as one name.
fn is_number_and_word(token: &Token) -> bool {
    let Token::Word(Word { value, quote_style: None, .. }) = token else { return false };
    let rest = value.trim_start_matches(|c: char| c.is_ascii_digit());
    let has_exponent = matches!(rest.as_bytes(), [b'e' | b'E', b'0'..=b'9' | b'+' | b'-', ..]);
    value.contains('.') || (rest.len() < value.len() && has_exponent)
}

/// Whether `name` is in a list that is separated by spaces, in any case.
pub(crate) fn is_among(name: &str, list: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(name))
}

/// Whether it is one of these keywords.
pub(crate) fn is_any(token: &Token, keywords: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && is_among(&word.value, keywords))
}

/// The name of a variable in lower case, with its `@` or `@@`. Where the lexer splits that sign off, as
/// in `@'a'` or `x<@a`, it gives only that.
pub(crate) fn variable(token: &Token) -> Option<String> {
    match token {
        Token::Word(word) if word.quote_style.is_none() && word.value.contains('@') => {
            Some(word.value.to_lowercase())
        }
        Token::AtSign
        | Token::AtAt
        | Token::ArrowAt
        | Token::CaretAt
        | Token::AtArrow
        | Token::AtDashAt
        | Token::AtQuestion
        | Token::CustomBinaryOperator(_) => Some("@".to_owned()),
        _ => None,
    }
}

/// The start of a statement, without its strings and numbers.
pub(crate) fn outline(sql: &str) -> String {
    let show = |token: Token| {
        let text = token.to_string();
        let is_symbol = text.chars().all(|c| c.is_ascii_punctuation() && !"'\"".contains(c));
        if is_symbol || matches!(token, Token::Word(_)) { text } else { "?".to_owned() }
    };
    let tokens = Tokenizer::new(&MySqlDialect {}, sql).tokenize().unwrap_or_default();
    let shown = tokens.into_iter().filter(|token| !matches!(token, Token::Whitespace(_)));
    shown.take(60).map(show).collect::<Vec<_>>().join(" ").replace(" . ", ".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_runs_into_a_keyword_is_refused() {
        for number in ["1.0", "1.", ".5", "1e1", "1E+1", "1.5e-1"] {
            let split = tokens(&format!("{number}OR+a"));
            assert!(split.is_none_or(|it| it.iter().any(|token| is_any(token, "or"))), "{number}");
        }
        assert!(tokens("SELECT t.2fa, 1.5, e1 FROM t").is_some());
    }

    #[test]
    fn an_outline_has_no_value() {
        let sql =
            "SELECT t.`a b` /* 1 */ FROM t WHERE a IN ('x', \"y\", 0x2a, x'2a', 1.5, '') # z\n";
        assert_eq!(outline(sql), "SELECT t.`a b` FROM t WHERE a IN ( ? , ? , ? , ? , ? , ? )");
    }
}
