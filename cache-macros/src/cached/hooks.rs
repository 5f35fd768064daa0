//! The options that are code over the arguments or the error. The function and its handle both get
//! them from here.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Expr, Result};

use super::context::Context;
use crate::function::Function;
use crate::options::Options;
use crate::syntax::local;

/// The statements that return `None` for an invalid key.
pub fn valid_if(Context { options, function, glue, .. }: &Context<'_>) -> Option<TokenStream> {
    let (test, shape, valid) = (options.expr("valid_if")?, local("shape"), local("valid"));
    let views = function.views(test);
    let at = shape.span().located_at(options.name("valid_if")?.span());
    let value = quote_spanned!(at=> value);
    Some(quote! {
        let #valid: bool = { #views #test };
        if !#valid {
            let #value = #glue::value_of(#shape);
            return #shape.join(::core::result::Result::Ok(#glue::none(#value)));
        }
    })
}

/// The tags as a `Vec<String>`.
pub fn tags(Context { options, function, .. }: &Context<'_>) -> Result<TokenStream> {
    let tags = options.array("tags")?;
    let views = function.views(&quote!(#(#tags)*));
    Ok(quote!({ #views ::std::vec![#(::std::string::ToString::to_string(&(#tags))),*] }))
}

/// The engine's `ErrorHooks`.
pub fn errors(Context { options, function, glue, .. }: &Context<'_>) -> TokenStream {
    let errors = function.errors(glue);
    let failure_if = options.expr("failure_if").into_iter();
    quote!(#errors #(.failure_if(#failure_if))*)
}

/// The statements that return the fallback for `refusal`. A closure is inlined, so that it can use
/// the arguments, `?` and `.await`.
pub fn fallback(fallback: &Expr, function: &Function) -> TokenStream {
    let (refusal, views) = (local("refusal"), function.views(fallback));
    match fallback {
        Expr::Closure(closure) if closure.inputs.len() == 1 => {
            let (parameter, body) = (&closure.inputs[0], &closure.body);
            quote!(#views let #parameter = #refusal; return #body;)
        }
        other => quote!(#views return (#other)(#refusal);),
    }
}

/// The engine's argument that tells whether the call can be refused, and the rest of the match arm
/// for a refusal.
pub fn refusal(
    options: &Options,
    function: &Function,
    glue: &TokenStream,
) -> (TokenStream, TokenStream) {
    let refusal = local("refusal");
    match options.expr("fallback").map(|expr| fallback(expr, function)) {
        Some(fallback) => (quote!(#glue::OWN_FALLBACK), quote!((#refusal) => { #fallback })),
        None => (quote!(#glue::NO_FALLBACK), quote!((#refusal) => match #refusal {},)),
    }
}
