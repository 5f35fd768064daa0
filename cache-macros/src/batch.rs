//! `#[cached_batch]`.
//!
//! ```text
//! let mut batch = handle().start_batch(&ids).batch(…);
//! loop {
//!     let ids = match batch.next().await { Done(result) => return result, Run(keys) => keys, … };
//!     if let Some(failed) = batch.run(async { body }).await { return failed; }
//! }
//! ```
//! The body runs once, and again only for keys whose loader elsewhere gave up.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Error, Expr, Result, Type};

use crate::cached::refusal;
use crate::function::Function;
use crate::options::{Form, Known, Options, unknown};
use crate::syntax::{local, unwrapped};

const KNOWN: &[Known] = &[
    ("keys", Form::Expr, " = ids"),
    ("fallback", Form::Expr, " = |refusal| …"),
    ("crate", Form::Expr, " = path"),
];

pub fn expand(options: TokenStream, function: Function) -> Result<TokenStream> {
    let (handle, options) = Options::with_handle(options, KNOWN)?;
    let (Some(handle), Some(Expr::Path(wanted))) = (handle, options.expr("keys")) else {
        let message = "name the handle and the argument that holds the keys: \
                       `#[cached_batch(Self::cache, keys = ids)]`";
        return Err(Error::new(Span::call_site(), message));
    };
    let Some(keys) = function.arguments.iter().find(|it| wanted.path.is_ident(&it.ident)) else {
        let names: Vec<_> = function.arguments.iter().map(|it| it.ident.to_string()).collect();
        let (given, span) = (quote!(#wanted).to_string(), syn::spanned::Spanned::span(wanted));
        return Err(unknown("argument", &given, span, names.iter().map(String::as_str)));
    };
    let root = options.root()?;
    let glue = quote!(#root::__private);
    let [shape, start, batch, missing, output] =
        ["shape", "start", "batch", "missing", "output"].map(local);

    let (mut before, mut each_run) = (TokenStream::new(), TokenStream::new());
    for argument in function.arguments.iter().filter(|argument| !argument.is_self()) {
        let (ident, cfgs) = (&argument.ident, argument.cfgs());
        let value = match (unwrapped(&argument.ty), *ident == keys.ident) {
            (Type::Reference(slice), true) if matches!(*slice.elem, Type::Slice(_)) => {
                quote!(&#missing[..])
            }
            (Type::Reference(_), true) => quote!(&#missing),
            (_, true) => quote!(#missing),
            (Type::Reference(reference), false) => {
                let mutability = reference.mutability;
                quote!(&#mutability *#ident)
            }
            (_, false) => {
                before.extend(quote!(#cfgs let mut #ident = #ident;));
                quote!(#glue::Again(&mut #ident).argument())
            }
        };
        each_run.extend(quote!(#cfgs let #ident = #value;));
    }

    let (prelude, errors) = (function.prelude(&glue), function.errors(&glue));
    let errors = match function.error_may_borrow() {
        true => errors,
        false => quote!(#glue::error_of(#shape).with_hooks_of(&#start, #errors)),
    };
    let (fallback, refused) = refusal(&options, &function, &glue);
    let (keys, refusable) = (&keys.ident, options.has("fallback"));
    let body = function.wrapped_body(&glue, function.rebindings());
    let body = quote! {
        #prelude
        let mut #start = #handle().start_batch(&#keys[..]);
        let mut #batch = #start.batch(#shape, #errors, #refusable);
        #before
        loop {
            let #missing = match ::std::boxed::Box::pin(#batch.next(#glue::for_batch(#fallback))).await {
                #glue::Step::Done(#output) => return #output,
                #glue::Step::Refused #refused
                #glue::Step::Run(#missing) => #missing,
            };
            #each_run
            let #output = ::std::boxed::Box::pin(#batch.run(async { #body })).await;
            if let ::core::option::Option::Some(#output) = #output {
                return #output;
            }
        }
    };
    Ok(function.finish(&root, body))
}
