//! The options that are code over the arguments or the error. The function and its handle both get
//! them from here.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Expr, Lifetime, Result};

use super::context::Context;
use crate::function::Function;
use crate::options::Options;
use crate::syntax::local;

/// The statements that return `None` for an invalid key.
pub fn valid_if(Context { options, function, glue, .. }: &Context<'_>) -> Option<TokenStream> {
    let (test, shape, valid) = (options.expr("valid_if")?, local("shape"), local("valid"));
    let views = function.views(test);
    let at = shape.span().located_at(options.name("valid_if")?.span());
    let (value, cache) = (quote_spanned!(at=> value), local("cache"));
    Some(quote! {
        let #valid: bool = { #views #test };
        if !#valid {
            #cache.note_invalid_key();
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

/// Statements, and then the fallback for `refusal`. A closure is inlined, so that it can use
/// the arguments, `?` and `.await`.
pub fn fallback(fallback: &Expr, function: &Function) -> TokenStream {
    let (refusal, views) = (local("refusal"), function.views(fallback));
    match fallback {
        Expr::Closure(closure) if closure.inputs.len() == 1 => {
            let (parameter, body) = (&closure.inputs[0], &closure.body);
            quote!(#views let #parameter = #refusal; #body)
        }
        other => quote!(#views (#other)(#refusal)),
    }
}

/// Whether it is plain to see that this can't be called with a refusal.
fn is_no_fallback(expr: &Expr) -> bool {
    let is_variant = |expr: &Expr| matches!(expr, Expr::Path(it) if ["None", "Some", "Ok", "Err"].iter().any(|name| it.path.is_ident(name)));
    match expr {
        Expr::Closure(closure) => closure.inputs.len() != 1,
        Expr::Call(call) => is_variant(&call.func),
        Expr::Path(path) => path.path.is_ident("None"),
        other => matches!(other, Expr::Lit(_)),
    }
}

/// What a call does when it is refused.
pub struct Refusable {
    /// The engine's argument that tells whether the call can be refused.
    pub argument: TokenStream,
    /// What follows the pattern of a match arm that has bound `refusal`.
    pub on_refusal: TokenStream,
    fallback: Option<TokenStream>,
}

impl Refusable {
    pub fn new(options: &Options, function: &Function, glue: &TokenStream) -> Result<Self> {
        let message = "`fallback` is given the reason for the refusal, and returns what the function \
                       does: `fallback = |_| None`";
        options.reject(
            "fallback",
            options.expr("fallback").is_some_and(is_no_fallback),
            message,
        )?;
        let (refusal, label) = (local("refusal"), Self::label());
        let fallback = options.expr("fallback").map(|expr| fallback(expr, function));
        let (argument, on_refusal) = match fallback {
            Some(_) => (quote!(#glue::OWN_FALLBACK), quote!(break #label #refusal)),
            None => (quote!(#glue::NO_FALLBACK), quote!(match #refusal {})),
        };
        Ok(Self { argument, on_refusal, fallback })
    }

    fn label() -> Lifetime {
        Lifetime::new("'refused", Span::mixed_site())
    }

    /// `statements`, which must return or loop, and then the fallback. That comes last, since code
    /// after a fallback that panics would be warned of as unreachable.
    pub fn around(&self, statements: TokenStream) -> TokenStream {
        let (refusal, label) = (local("refusal"), Self::label());
        match &self.fallback {
            Some(fallback) => quote!(let #refusal = #label: { #statements }; #fallback),
            None => statements,
        }
    }
}
