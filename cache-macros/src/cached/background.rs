//! Makes the body a closure that owns its arguments, so that it can run after the call.
//!
//! ```text
//! move |key_check| async move {
//!     …the arguments, from their copies…
//!     key_check.report(whether `key` and `tags` come out as they did for the caller).await;
//!     …the body…
//! }
//! ```

use proc_macro2::TokenStream;
use quote::quote;
use syn::Result;

use super::context::Context;
use super::hooks;
use super::key::KeyPlan;
use crate::copies::{self, Owned, Passing, kept};
use crate::rename_self::rename_in_tokens;
use crate::syntax::local;

/// The statements that copy the arguments, and the closure. `repeats` is set where the body may run
/// more than once.
pub fn closure(
    context: &Context<'_>,
    key: &KeyPlan<'_>,
    repeats: bool,
) -> Result<(TokenStream, TokenStream)> {
    let Context { options, function, glue, .. } = context;
    // Under `soft_timeout`, the fallback may run after the copies were made.
    let late_fallback = options.expr("fallback").filter(|_| options.has("soft_timeout"));
    let kind = local("kind");
    let (mut outside, mut inside) = (TokenStream::new(), TokenStream::new());
    outside.extend((!repeats).then(|| quote!(let #kind = #glue::Movable;)));
    for (position, argument) in function.arguments.iter().enumerate() {
        let owned = match repeats {
            _ if argument.is_mentioned_in(&late_fallback) => Owned::Cloned,
            true => Owned::Repeated,
            false => Owned::Moved,
        };
        let (cfgs, kept) = (argument.cfgs(), kept(position));
        // A body that runs once takes any argument, and can still be repeated if all can be cloned.
        outside.extend(match (owned, Passing::of(&argument.ty)) {
            (Owned::Moved, Some(Passing::Owned)) => {
                let (ident, keeper) = (&argument.ident, local("keeper"));
                quote! {
                    #cfgs let #keeper = #glue::owned(::core::option::Option::Some(&#ident)).keeper();
                    #cfgs let #kind = #kind.with(&#keeper);
                    #cfgs let #kept = #keeper.keep(#ident);
                }
            }
            _ => {
                let copy = copies::copy(argument, owned, glue)?;
                quote!(#cfgs let #kept = #copy;)
            }
        });
        inside.extend(copies::restore(argument, Passing::required_of(argument)?, &kept));
    }
    let (given, key_check, rebindings) =
        (local("key_check"), key_check(context, key)?, copies::rebindings(function));
    let body = function.async_body(glue, &quote!(#inside #key_check #rebindings));
    let closure = quote!(move |#given: #glue::KeyCheck| #body);
    Ok((outside, if repeats { closure } else { quote!(#kind.body(#closure)) }))
}

/// The statement that evaluates `key` and `tags` again, on the copies. A key that is made of the
/// arguments can't differ.
pub fn key_check(context: &Context<'_>, key: &KeyPlan<'_>) -> Result<TokenStream> {
    let (key_check, is_same) = (local("key_check"), local("is_same"));
    let mut checks = Vec::new();
    if context.options.has("key") {
        let (views, key) = (key.views(context), key.value_with(context, rename_in_tokens));
        checks.push(quote!({ #views #key_check.has_key(#key) }));
    }
    if context.options.has("tags") {
        let tags = rename_in_tokens(hooks::tags(context)?);
        checks.push(quote!(#key_check.has_tags(&#tags)));
    }
    Ok(quote! {
        let #is_same = !#key_check.is_needed() || (true #(&& #checks)*);
        #key_check.report(#is_same).await;
    })
}
