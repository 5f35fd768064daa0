//! The series and labels that a query names. Whether it is PromQL at all is for promtool to say.

const GROUPINGS: [&str; 6] = ["by", "without", "on", "ignoring", "group_left", "group_right"];
const KEYWORDS: [&str; 5] = ["and", "or", "unless", "offset", "bool"];

/// Such as `seawall_hits_total{tier="local"}`, which is also how a series is rendered.
#[derive(Debug)]
pub struct Selector {
    pub name: String,
    /// Each label, and its value if that is matched exactly.
    pub labels: Vec<(String, Option<String>)>,
}

impl Selector {
    pub fn has(&self, label: &str) -> bool {
        self.labels.iter().any(|(name, _)| name == label)
    }

    pub fn selects(&self, series: &Self) -> bool {
        let is_met = |wanted: &(String, Option<String>)| match wanted {
            (label, None) => series.has(label),
            exact => series.labels.contains(exact),
        };
        self.name == series.name && self.labels.iter().all(is_met)
    }
}

/// A query's selectors, and the labels by which it groups or joins.
pub fn names_in(query: &str) -> (Vec<Selector>, Vec<String>) {
    let (mut selectors, mut grouped_by) = (Vec::new(), Vec::new());
    let mut tokens = tokens(query).into_iter().peekable();
    while let Some(token) = tokens.next() {
        let is_function = tokens.peek().is_some_and(|it| ["(", "by", "without"].contains(it));
        if GROUPINGS.contains(&token) {
            let list = tokens.by_ref().take_while(|it| *it != ")");
            grouped_by.extend(list.filter(|it| is_name(it)).map(String::from));
        } else if is_name(token) && !is_function && !KEYWORDS.contains(&token) {
            let matchers: Vec<_> = match tokens.next_if_eq(&"{") {
                Some(_) => tokens.by_ref().take_while(|it| *it != "}").collect(),
                None => Vec::new(),
            };
            let labels = matchers.split(|it| *it == ",").filter_map(label).collect();
            selectors.push(Selector { name: token.into(), labels });
        } else {
            assert_ne!(token, "{", "a selector has no metric's name in {query}");
        }
    }
    (selectors, grouped_by)
}

fn label(matcher: &[&str]) -> Option<(String, Option<String>)> {
    match *matcher {
        [label, "=", value] => Some((label.into(), Some(value.trim_matches('"').into()))),
        [label, ..] => Some((label.into(), None)),
        [] => None,
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

/// Words, strings with their quotes, and single signs.
fn tokens(query: &str) -> Vec<&str> {
    let is_of_word = |sign: char| sign.is_alphanumeric() || sign == '_';
    let (mut tokens, mut rest) = (Vec::new(), query.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => rest[1..].find('"').expect("a string ends") + 2,
            _ if is_of_word(first) => rest.find(|it| !is_of_word(it)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}
