//! Turns the text of a query or a view into a tree.

use cache_sql::Doubt;
use sqlparser::ast::Query;
use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::doubts::unknown_syntax;
use crate::lexer::{is_any, tokens};

/// Each can make the tree one level deeper, and a tree is dropped by recursion.
const MOST_OPERATORS: usize = 2_000;

fn may_deepen(token: &Token) -> bool {
    match token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword && !is_any(token, "as"),
        Token::Comma | Token::Period | Token::RParen => false,
        Token::Placeholder(_) | Token::Number(..) | Token::SingleQuotedString(_) => false,
        _ => true,
    }
}

/// Swaps forms that the parser refuses or misreads, which servers also print in views, for ones that
/// bind as tightly and have the same operands. What they compute plays no part.
fn respell(tokens: &[Token]) -> Vec<Token> {
    let mut respelt: Vec<Token> = Vec::with_capacity(tokens.len());
    let mut rest = tokens;
    while let [token, after @ ..] = rest {
        rest = after;
        let (before, next) = (respelt.last(), after.first());
        let follows = |words| before.is_some_and(|it| is_any(it, words) || *it == Token::Period);
        let follows_operand = before.is_some_and(|it| match it {
            Token::Word(word) => word.keyword == Keyword::NoKeyword,
            _ => matches!(it, Token::RParen | Token::Number(..) | Token::Placeholder(_)),
        });
        let is_type = follows("as using collate")
            || (before == Some(&Token::Comma)
                && matches!(next, Some(Token::LParen | Token::RParen)));
        match after {
            [Token::Word(_), Token::RParen, ..]
                if is_any(token, "charset") && ends_char_type(&respelt) =>
            {
                rest = &after[1..];
            }
            [set, _, Token::RParen, ..] if is_any(token, "character") && is_any(set, "set") => {
                rest = &after[2..];
            }
            _ if *token == Token::ExclamationMark || (is_any(token, "binary") && !is_type) => {
                respelt.push(Token::Tilde);
            }
            _ if is_any(token, "mod")
                && before != Some(&Token::Period)
                && (follows_operand || next != Some(&Token::LParen)) =>
            {
                respelt.push(Token::Mod);
            }
            _ => respelt.push(token.clone()),
        }
    }
    respelt
}

fn ends_char_type(tokens: &[Token]) -> bool {
    match tokens {
        [.., name, Token::LParen, Token::Number(..), Token::RParen] | [.., name] => {
            is_any(name, "char")
        }
        [] => false,
    }
}

/// How deep in parentheses each operator is that may bind more loosely than AND.
pub(super) fn depths_of_loose_operators(tokens: &[Token]) -> Vec<usize> {
    let mut depth = 0_usize;
    let depth_of = |token: &Token| {
        match token {
            Token::LParen => depth += 1,
            Token::RParen => depth = depth.saturating_sub(1),
            _ => {}
        }
        (*token == Token::StringConcat || is_any(token, "or xor")).then_some(depth)
    };
    tokens.iter().filter_map(depth_of).collect()
}

pub(super) struct Parsed {
    /// Each parameter in it is numbered by its place, from 0.
    pub query: Box<Query>,
    pub parameters: usize,
    /// False if the parser has put an OR inside parentheses of its own making.
    pub is_faithful: bool,
}

pub(super) fn parse(written: &[Token]) -> Result<Parsed, Doubt> {
    if written.iter().filter(|token| may_deepen(token)).count() > MOST_OPERATORS {
        return Err(unknown_syntax("over 2,000 operators and keywords"));
    }
    let mut respelt = respell(written);
    respelt.retain(|token| *token != Token::SemiColon);
    let mut parameters = 0;
    for token in &mut respelt {
        match token {
            Token::Placeholder(text) if text == "?" => {
                *text = parameters.to_string();
                parameters += 1;
            }
            Token::Placeholder(_) => return Err(unknown_syntax("a placeholder other than `?`")),
            _ => {}
        }
    }
    let mut parser = Parser::new(&MySqlDialect {}).with_tokens(respelt);
    let query = parser.parse_query().ok().filter(|_| parser.peek_token() == Token::EOF);
    let query = query.ok_or_else(|| unknown_syntax("syntax that Seawall's parser doesn't know"))?;
    Ok(Parsed { is_faithful: is_faithful(&query, written), query, parameters })
}

fn is_faithful(query: &Query, written: &[Token]) -> bool {
    let depths = depths_of_loose_operators(written);
    depths.is_empty()
        || tokens(&query.to_string()).is_some_and(|it| depths_of_loose_operators(&it) == depths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_servers_print_is_parsed_with_its_operators_in_place() {
        for (written, read) in [
            ("a AND BINARY b OR c", "a AND ~ b OR c"),
            ("!a MOD 2 OR MOD(a, 2) OR t.mod", "~ a % 2 OR MOD(a, 2) OR t.mod"),
            ("cast(a as char(3) charset binary)", "CAST(a AS CHAR(3))"),
            ("CAST(a AS CHAR CHARACTER SET utf8mb4)", "CAST(a AS CHAR)"),
            ("cast(charset as binary)", "CAST(charset AS BINARY)"),
            ("CONVERT(a, BINARY(16))", "CONVERT(a, BINARY(16))"),
        ] {
            let parsed = parse(&tokens(&format!("SELECT {written}")).unwrap()).ok().unwrap();
            assert_eq!(parsed.query.to_string(), format!("SELECT {read}"));
            assert!(parsed.is_faithful, "{written}");
        }
    }

    #[test]
    fn an_or_that_the_parser_has_swallowed_is_noticed() {
        let written = tokens("SELECT a AND BINARY b OR c").unwrap();
        let query = Parser::new(&MySqlDialect {}).with_tokens(written.clone()).parse_query();
        assert!(!is_faithful(&query.unwrap(), &written));
    }
}
