//! Turns the text of a query or a view into a tree.

use cache_sql::Doubt;
use sqlparser::ast::Query;
use sqlparser::dialect::MySqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::doubts::unknown_syntax;
use crate::lexer::is_any;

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

/// The tree, and how many parameters it has. Each of those is numbered by its place, from 0.
pub(super) fn parse(mut tokens: Vec<Token>) -> Result<(Box<Query>, usize), Doubt> {
    if tokens.iter().filter(|token| may_deepen(token)).count() > MOST_OPERATORS {
        return Err(unknown_syntax("over 2,000 operators and keywords"));
    }
    tokens.retain(|token| *token != Token::SemiColon);
    let mut parameters = 0;
    for token in &mut tokens {
        match token {
            Token::Placeholder(text) if text == "?" => {
                *text = parameters.to_string();
                parameters += 1;
            }
            Token::Placeholder(_) => return Err(unknown_syntax("a placeholder other than `?`")),
            _ => {}
        }
    }
    let mut parser = Parser::new(&MySqlDialect {}).with_tokens(tokens);
    match parser.parse_query() {
        Ok(query) if parser.peek_token() == Token::EOF => Ok((query, parameters)),
        _ => Err(unknown_syntax("syntax that Seawall's parser doesn't know")),
    }
}
