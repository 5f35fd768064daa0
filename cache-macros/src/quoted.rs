//! Keys and tags in quotes, as other libraries write them. Here they would compile to a constant.

use syn::{Error, Lit, Result};

use crate::function::Function;
use crate::options::{Options, literal};

pub fn reject(options: &Options, function: &Function) -> Result<()> {
    let names = function.arguments.iter().flat_map(|argument| &argument.names);
    let names: Vec<_> = names.map(ToString::to_string).collect();
    let starts_with_name = |text: &str| {
        let word = text.split(|c: char| !c.is_alphanumeric() && c != '_').next();
        names.iter().any(|name| Some(name.as_str()) == word)
    };
    let key = options.expr("key").map(|key| (key, true));
    let tags = options.array("tags")?.into_iter().map(|tag| (tag, false));
    for (expr, is_key) in key.into_iter().chain(tags) {
        let Some(Lit::Str(quoted)) = literal(expr) else { continue };
        let text = quoted.value();
        let message = if text.split('{').skip(1).any(starts_with_name) {
            format!("this text is the same for every call; write `format!({text:?})`")
        } else if is_key && starts_with_name(text.trim_start_matches('#')) {
            let expr = text.trim_start_matches('#');
            format!("this text is the same for every call; write `key = {expr}`, with no quotes")
        } else {
            continue;
        };
        return Err(Error::new(quoted.span(), message));
    }
    Ok(())
}
