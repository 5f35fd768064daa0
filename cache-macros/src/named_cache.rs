//! The cache that `#[cached_batch]` or `#[invalidates]` names: by a handle, or with `cache = …`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{ExprPath, Ident};

use crate::function::Function;
use crate::options::Options;

/// The statement that binds it, and the name of that `&Cache`, which stands where the user named it.
pub fn bind(
    handle: Option<&ExprPath>,
    options: &Options,
    function: &Function,
    glue: &TokenStream,
) -> Option<(TokenStream, Ident)> {
    let expr = options.expr("cache");
    let at = Span::mixed_site().located_at(handle.map(Spanned::span).or(expr.map(Spanned::span))?);
    let (name, views) = (Ident::new("cache", at), function.views(&expr));
    let borrowed = quote_spanned!(at=> &(#expr));
    let cache = match handle {
        Some(handle) => quote!(#glue::as_cache(#glue::Given(#handle).#name())),
        // A clone, since the body may consume or change what holds the cache.
        None => {
            quote!(&{ #views let #name = ::core::clone::Clone::clone(#glue::as_cache(#borrowed)); #name })
        }
    };
    Some((quote!(let #name = #cache;), name))
}
