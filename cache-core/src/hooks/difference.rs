//! Says what differs between two values, for the panic of a test. No log may hold this.

use serde_json::Value;

const MOST_PLACES: usize = 10;
const MOST_CHARACTERS: usize = 200;

/// One line for each place in which they differ.
pub(super) fn describe(cached: &Value, fresh: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    visit("value", Some(cached), Some(fresh), &mut lines);
    lines
}

fn visit(path: &str, cached: Option<&Value>, fresh: Option<&Value>, lines: &mut Vec<String>) {
    match (cached, fresh) {
        _ if cached == fresh || lines.len() >= MOST_PLACES => {}
        (Some(Value::Object(cached)), Some(Value::Object(fresh))) => {
            for name in cached.keys().chain(fresh.keys().filter(|it| !cached.contains_key(*it))) {
                visit(&format!("{path}.{name}"), cached.get(name), fresh.get(name), lines);
            }
        }
        (Some(Value::Array(cached)), Some(Value::Array(fresh))) => {
            for place in 0..cached.len().max(fresh.len()) {
                visit(&format!("{path}[{place}]"), cached.get(place), fresh.get(place), lines);
            }
        }
        _ => lines.push(format!("{path}: cached {}, but now {}", shown(cached), shown(fresh))),
    }
}

fn shown(value: Option<&Value>) -> String {
    let text = value.map_or_else(|| "nothing".into(), Value::to_string);
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
