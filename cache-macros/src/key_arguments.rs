//! Which arguments of a single function or a batch are part of the key.

use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, Result, Token};

use crate::argument::Argument;
use crate::function::Function;
use crate::options::{Options, unknown};
use crate::syntax::borrows_mutably;

/// Those that are left out, and those that are in it. With `key = …` all are left out.
pub fn split<'a>(
    options: &Options,
    function: &'a Function,
) -> Result<(Vec<&'a Argument>, Vec<&'a Argument>)> {
    let skipped = skipped_names(options, function)?;
    // Each instance has a cache of its own. Any other argument that leads to the cache may also
    // decide the result, and so has to be skipped by name.
    let holds_cache = |argument: &Argument| match options.expr("cache") {
        Some(Expr::Path(path)) => path.path.is_ident(&argument.ident),
        cache => argument.is_self() && argument.is_mentioned_in(&cache),
    };
    let (left_out, kept): (Vec<_>, Vec<_>) = function.arguments.iter().partition(|argument| {
        options.has("key")
            || argument.names.iter().any(|name| skipped.contains(name))
            || holds_cache(argument)
    });
    let in_expression = left_out.iter().filter(|it| it.is_mentioned_in(&options.expr("key")));
    match kept.iter().chain(in_expression).find(|argument| borrows_mutably(&argument.ty)) {
        Some(argument) => Err(mutable_in_key(options, argument)),
        None => Ok((left_out, kept)),
    }
}

fn mutable_in_key(options: &Options, argument: &Argument) -> Error {
    let name = argument.name();
    let skip = match options.has("key") {
        true => "leave it out of `key`".to_owned(),
        false => format!("write `{}`", skip_with(options, argument)),
    };
    let message = format!(
        "`{name}` is `&mut`, so it can't be part of the key: a hit would leave it unchanged. Take it by \
         value or as `&`, and return what changes, or {skip} if the result does not depend on it"
    );
    Error::new(name.span(), message)
}

/// The option `skip` with this argument too.
pub fn skip_with(options: &Options, argument: &Argument) -> String {
    let already =
        options.list("skip").into_iter().flatten().map(|it| it.to_string()).filter(|it| it != ",");
    let names: Vec<_> = already.chain(argument.names.iter().map(Ident::to_string)).collect();
    format!("skip({})", names.join(", "))
}

fn skipped_names(options: &Options, function: &Function) -> Result<Vec<Ident>> {
    let parse = |input: ParseStream<'_>| {
        Punctuated::<Ident, Token![,]>::parse_terminated_with(input, Ident::parse_any)
    };
    let skipped: Vec<_> =
        parse.parse2(options.list("skip").unwrap_or_default())?.into_iter().collect();
    for name in &skipped {
        let Some(argument) = function.arguments.iter().find(|it| it.names.contains(name)) else {
            let names = function.arguments.iter().flat_map(|argument| &argument.names);
            let names: Vec<_> = names.map(Ident::to_string).collect();
            let names = names.iter().map(String::as_str);
            return Err(unknown("argument", &name.to_string(), name.span(), names));
        };
        if let Some(other) = argument.names.iter().find(|other| !skipped.contains(other)) {
            let message =
                format!("`{name}` and `{other}` are one argument; skip both, or write `key = …`");
            return Err(Error::new(name.span(), message));
        }
    }
    Ok(skipped)
}
