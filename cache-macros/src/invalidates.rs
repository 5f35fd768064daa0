//! `#[invalidates]`.
//!
//! ```text
//! let mut guard = Invalidation::new(…);      // acts when dropped, if the body never ends
//! guard.key(handle(), &key);
//! let output = async move { body }.await;
//! guard.finish(output).await
//! ```

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, Expr, ExprPath, Result};

use crate::function::Function;
use crate::named_cache;
use crate::options::{Form, Known, Options};
use crate::syntax::{borrowed_key, local};

const KNOWN: &[Known] = &[
    ("key", Form::Expr, " = shop.id"),
    ("keys", Form::Expr, " = ids"),
    ("key_from", Form::Expr, " = |value| …"),
    ("all", Form::Flag, ""),
    ("tags", Form::Expr, " = [a, b]"),
    ("soft", Form::Flag, ""),
    ("again_after", Form::Expr, " = \"500ms\""),
    ("cache", Form::Expr, " = self.users"),
    ("crate", Form::Expr, " = path"),
];

const BY_KEY: [&str; 3] = ["key", "keys", "key_from"];

pub fn expand(options: TokenStream, function: Function) -> Result<TokenStream> {
    let (handle, options) = Options::with_handle(function.adopt(options), KNOWN)?;
    validate(handle.as_ref(), &options)?;
    crate::quoted::reject(&options, &function)?;
    let root = options.root()?;
    let glue = quote!(#root::__private);
    let [shape, guard, output, value] = ["shape", "guard", "output", "value"].map(local);
    let (bind_cache, cache) =
        named_cache::bind(handle.as_ref(), &options, &function, &glue).unzip();
    let add_key = |key: &Expr| {
        let key = borrowed_key(key);
        quote!(#guard.key(#cache, #key);)
    };

    let mut before = TokenStream::new();
    before.extend(options.expr("key").map(add_key));
    before.extend(options.expr("keys").map(|keys| match keys {
        Expr::Array(array) => array.elems.iter().map(add_key).collect(),
        // A place is only borrowed, since the body still needs it.
        Expr::Path(_) | Expr::Field(_) => {
            quote!(for #value in #keys.iter() { #guard.key(#cache, #value); })
        }
        _ => quote!(for #value in (#keys) { #guard.key(#cache, &#value); }),
    }));
    before.extend(options.has("all").then(|| quote!(#guard.all(#cache);)));
    before.extend(options.array("tags")?.iter().map(|tag| quote!(#guard.tag(&(#tag));)));
    let views = function.views(&before);

    let body = function.async_body(&glue, &function.rebindings());
    let mut result = quote!(#body.await);
    if let Some(key_from) = options.expr("key_from") {
        let add = match key_from {
            Expr::Closure(closure) if closure.inputs.len() == 1 => {
                let (parameter, add) = (&closure.inputs[0], add_key(&closure.body));
                quote!(let #parameter = #value; #add)
            }
            other => quote!(#guard.key(#cache, &(#other)(#value));),
        };
        result = quote!({
            let #output = #result;
            #guard.with_value(#shape, #output, |#guard, #value| { #add })
        });
    }

    let again_after = options.positive_duration("again_after")?.map(|span| span.tokens);
    let again_after = again_after.map_or(
        quote!(::core::option::Option::None),
        |delay| quote!(::core::option::Option::Some(#delay)),
    );
    let carrier = function.carrier(&glue);
    let (prelude, name, soft) =
        (function.prelude(&glue), function.name().to_string(), options.has("soft"));
    let body = quote! {
        #prelude
        #bind_cache
        let mut #guard = #glue::Invalidation::new(#name, #soft, #again_after);
        { #views #before }
        let #output = {
            let #output = #result;
            match #guard.finish(#shape, #output, #carrier) {
                ::core::result::Result::Ok(#output) => #output,
                ::core::result::Result::Err(#output) => return #output,
            }
        };
        #output.await
    };
    Ok(function.finish(&root, body))
}

fn validate(handle: Option<&ExprPath>, options: &Options) -> Result<()> {
    let by_key = BY_KEY.iter().any(|option| options.has(option));
    if !by_key && !options.has("all") && !options.has("tags") {
        let message = "say what to invalidate, with `key`, `keys`, `key_from`, `all` or `tags`: \
                       `#[invalidates(Self::cache, key = id)]`";
        return Err(Error::new(Span::call_site(), message));
    }
    for option in BY_KEY.into_iter().chain(["all"]) {
        let message = "name the cache: its handle first, as in `#[invalidates(Self::cache, …)]`, or \
                       `cache = self.users`";
        options.reject(option, handle.is_none() && !options.has("cache"), message)?;
    }
    options.reject("all", by_key, "`all` covers every key; remove it, or the keys")?;
    options.reject("soft", !by_key, "`soft` applies only to `key`, `keys` and `key_from`")
}
