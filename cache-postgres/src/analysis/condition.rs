//! Reads a plan's conditions, which the server prints with every operation in parentheses. It knows
//! only equalities between columns and values. Anything else bounds no rows.

use super::relation::Class;
use crate::lexer::{Token, literal, tokens};

const DEEPEST: usize = 64;
/// Before version 17, a plan prints a subquery's result as `$1`, just as a bound value. So a statement
/// is planned with this many unused parameters before its own.
pub(super) const UNUSED_PARAMETERS: usize = 100;

/// An equality is `=`, or `= ANY` if its second operand is an array.
pub(super) type Condition = cache_sql::bounds::Condition<(Operand, Operand)>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Operand {
    /// With the class that it is cast to, if it is. That must be its own.
    Column {
        alias: String,
        name: String,
        cast: Option<Class>,
    },
    Value(Value),
}

/// Parameters and constants, as SQL that can't fail.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Value {
    pub sql: String,
    pub class: Class,
    pub is_array: bool,
    pub parameters: Vec<usize>,
}

enum Node {
    Token(Token),
    Parentheses(Vec<Node>),
    Brackets(Vec<Node>),
}

impl Node {
    fn is(&self, text: &str) -> bool {
        matches!(self, Self::Token(token) if token.is(text))
    }

    fn name(&self) -> Option<&str> {
        if let Self::Token(token) = self { token.name() } else { None }
    }
}

fn nest(tokens: &mut impl Iterator<Item = Token>, depth: usize) -> Option<Vec<Node>> {
    let mut nodes = Vec::new();
    while let Some(token) = tokens.next().filter(|token| !token.is_any(") ]")) {
        nodes.push(match () {
            () if depth > DEEPEST => return None,
            () if token.is("(") => Node::Parentheses(nest(tokens, depth + 1)?),
            () if token.is("[") => Node::Brackets(nest(tokens, depth + 1)?),
            () => Node::Token(token),
        });
    }
    Some(nodes)
}

pub(super) struct Parser<'a> {
    /// Each parameter's type, or `None` where the plan has a value of its own with that number.
    pub parameter_types: &'a [Option<u32>],
    /// A plan doesn't print an implicit cast that is inside another, as one through `char(n)` or `real`.
    pub trusts_casts: bool,
}

impl Parser<'_> {
    pub fn parse(&self, text: &str) -> Condition {
        nest(&mut tokens(text), 0).map_or(Condition::Other, |nodes| self.condition(&nodes))
    }

    fn condition(&self, nodes: &[Node]) -> Condition {
        if let [Node::Parentheses(inner)] = nodes {
            return self.condition(inner);
        }
        // `CASE` and subqueries have no parentheses of their own, but each operation in them has.
        let joined_by = |word| {
            let parts: Vec<_> = nodes.split(|node| node.is(word)).collect();
            (parts.len() > 1).then(|| parts.iter().map(|part| self.condition(part)).collect())
        };
        (joined_by("or").map(Condition::Or))
            .or_else(|| joined_by("and").map(Condition::And))
            .or_else(|| self.equality(nodes))
            .unwrap_or(Condition::Other)
    }

    fn equality(&self, nodes: &[Node]) -> Option<Condition> {
        let at = nodes.iter().position(|node| node.is("="))?;
        let (right, is_any) = match &nodes[at + 1..] {
            [any, Node::Parentheses(array)] if any.is("any") => (&array[..], true),
            right => (right, false),
        };
        let (left, right) = (self.operand(&nodes[..at])?, self.operand(right)?);
        (!left.is_array() && right.is_array() == is_any).then_some(Condition::Equal((left, right)))
    }

    /// One in parentheses of its own is none: so a plan prints a column of a `UNION`, by what the first
    /// branch has in it.
    fn operand(&self, nodes: &[Node]) -> Option<Operand> {
        let value = |sql, class, is_array, parameters| {
            Some(Operand::Value(Value { sql, class, is_array, parameters }))
        };
        match nodes {
            [Node::Token(Token::Parameter(number))] => {
                let number = number.checked_sub(UNUSED_PARAMETERS)?;
                let type_oid = (*self.parameter_types.get(number.checked_sub(1)?)?)?;
                let (class, is_array) = Class::of_type(type_oid)?;
                value(format!("${number}"), class, is_array, vec![number])
            }
            [Node::Token(Token::Number(digits))] if digits.parse::<i64>().is_ok() => {
                value(digits.clone(), Class::Integer, false, Vec::new())
            }
            [alias, dot, name] if dot.is(".") => {
                let (alias, name) = (alias.name()?.to_owned(), name.name()?.to_owned());
                Some(Operand::Column { alias, name, cast: None })
            }
            [array, Node::Brackets(elements)] if array.is("array") => self.array(elements),
            [subject, cast, type_name @ ..] if cast.is("::") => self.cast(subject, type_name),
            _ => None,
        }
    }

    /// Only a cast within a class leaves equal values equal, and so it can be left out.
    fn cast(&self, subject: &Node, type_name: &[Node]) -> Option<Operand> {
        let (words, is_array) = match type_name {
            [words @ .., Node::Brackets(_)] => (words, true),
            words => (words, false),
        };
        let name = words.iter().map(Node::name).collect::<Option<Vec<_>>>()?.join(" ");
        let class = Class::named(&name)?;
        if let Node::Token(Token::Text(text)) = subject {
            let sql = format!("{}::{name}{}", literal(text), if is_array { "[]" } else { "" });
            return Some(Operand::Value(Value { sql, class, is_array, parameters: Vec::new() }));
        }
        let Node::Parentheses(subject) = subject else { return None };
        match self.operand(subject).filter(|_| self.trusts_casts)? {
            Operand::Column { alias, name, cast }
                if !is_array && cast.is_none_or(|it| it == class) =>
            {
                Some(Operand::Column { alias, name, cast: Some(class) })
            }
            Operand::Value(it) if it.class == class && it.is_array == is_array => {
                Some(Operand::Value(it))
            }
            _ => None,
        }
    }

    fn array(&self, elements: &[Node]) -> Option<Operand> {
        let element = |nodes| match self.operand(nodes)? {
            Operand::Value(value) if !value.is_array => Some(value),
            _ => None,
        };
        let values: Vec<_> = elements.split(|it| it.is(",")).map(element).collect::<Option<_>>()?;
        let class = values.first().map(|it| it.class)?;
        let texts: Vec<_> = values.iter().map(|value| value.sql.as_str()).collect();
        values.iter().all(|value| value.class == class).then(|| {
            Operand::Value(Value {
                sql: format!("ARRAY[{}]", texts.join(", ")),
                class,
                is_array: true,
                parameters: values.iter().flat_map(|value| &value.parameters).copied().collect(),
            })
        })
    }
}

impl Operand {
    fn is_array(&self) -> bool {
        matches!(self, Self::Value(value) if value.is_array)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Condition {
        let parameter_types = &[Some(20), Some(25), None, Some(701)];
        let text = crate::lexer::shift_parameters(text, UNUSED_PARAMETERS);
        Parser { parameter_types, trusts_casts: true }.parse(&text)
    }

    #[test]
    fn equalities_within_a_class_are_read() {
        for (text, sql) in [
            ("(t.id = $1)", "$1"),
            ("((\"T a\".name)::text = ANY ('{a,\"b''\"}'::text[]))", "E'{a,\"b''\"}'::text[]"),
            ("(t.id = ANY (ARRAY[($1)::integer, 2, '-3'::bigint]))", "ARRAY[$1, 2, E'-3'::bigint]"),
        ] {
            let Condition::Equal((_, Operand::Value(value))) = parse(text) else {
                panic!("{text}")
            };
            assert_eq!(value.sql, sql);
        }
    }

    #[test]
    fn anything_else_bounds_nothing() {
        for text in [
            "(t.id = ($2)::integer)",
            "(t.id = $3)",
            "(t.id = ($1))",
            "(t.id = ((1))::bigint)",
            "(t.id = $4)",
            "(t.id = 1.5)",
            "(t.id >= $1)",
            "(t.id = ALL ('{1}'::integer[]))",
            "(NOT (t.id = $1))",
            "((t.id = $1) IS NOT TRUE)",
            "((t.name)::character varying(2) = $2)",
            "(t.name = 'a'::text COLLATE loose)",
            "(t.id = ($1 + 1))",
            "CASE WHEN (t.id = $1) THEN true ELSE t.flag END",
            "(ANY (t.id = (hashed SubPlan 1).col1))",
        ] {
            assert_eq!(parse(text), Condition::Other, "{text}");
        }
        assert_eq!(parse(&"(".repeat(100_000)), Condition::Other);
    }
}
