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
use syn::{Error, Expr, ExprPath, Result, parse_quote};

use crate::argument::type_names;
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
    ("tags_from", Form::Expr, " = |value| [a, b]"),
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

    let add_tag = |tag: &Expr| quote!(#guard.tag(&(#tag)););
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
    before.extend(options.array("tags")?.into_iter().map(add_tag));
    before.extend(options.has("key_from").then(|| quote!(#guard.expect_new_key(#cache);)));
    let name = function.name().to_string();
    before.extend(options.has("tags_from").then(|| quote!(#guard.expect_tags(#name);)));
    let views = function.views(&before);

    let body = function.async_body(&glue, &function.rebindings());
    let mut result = quote!(#body.await);
    let add_tags = |tags: &Expr| match tags {
        Expr::Array(array) => array.elems.iter().map(add_tag).collect(),
        other => quote!(#guard.tags(#other);),
    };
    let from_value =
        [from_value(&options, "key_from", add_key), from_value(&options, "tags_from", add_tags)];
    if from_value.iter().any(Option::is_some) {
        result = quote!({
            let #output = #result;
            #guard.with_value(#shape, #output, |#guard, #value| { #(#from_value)* })
        });
    }

    let again_after = options.positive_duration("again_after")?.map(|span| span.tokens);
    let again_after = again_after.map_or(
        quote!(::core::option::Option::None),
        |delay| quote!(::core::option::Option::Some(#delay)),
    );
    let (carrier, arguments) = (function.carrier(&glue), type_names(&function.arguments));
    let (prelude, soft) = (function.prelude(&glue), options.has("soft"));
    let body = quote! {
        #prelude
        #bind_cache
        let mut #guard = #glue::Invalidation::new(#name, #soft, #again_after, {
            static __SEAWALL_WRITE: #glue::Site<bool> = #glue::Site::new();
            *__SEAWALL_WRITE.get(|_| #glue::has_connection(#arguments))
        });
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

/// The block that applies `option` to the result's value, and gives what comes of that to `add`.
fn from_value(
    options: &Options,
    option: &str,
    add: impl Fn(&Expr) -> TokenStream,
) -> Option<TokenStream> {
    let value = local("value");
    Some(match options.expr(option)? {
        Expr::Closure(closure) if closure.inputs.len() == 1 => {
            let (parameter, add) = (&closure.inputs[0], add(&closure.body));
            quote!({ let #parameter = #value; #add })
        }
        other => add(&parse_quote!((#other)(#value))),
    })
}

fn validate(handle: Option<&ExprPath>, options: &Options) -> Result<()> {
    let by_key = BY_KEY.iter().any(|option| options.has(option));
    if !by_key && !options.has("all") && !options.has("tags") && !options.has("tags_from") {
        let message = "say what to invalidate, with `key`, `keys`, `key_from`, `all`, `tags` or \
                       `tags_from`: \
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
