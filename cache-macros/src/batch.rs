//! `#[cached_batch]`.
//!
//! ```text
//! let mut batch = start_batch(handle(), &ids).batch(…);
//! loop {
//!     let round = match batch.next().await { Done(result) => return result, Run(round) => round, … };
//!     let ids = round.keys();
//!     if let Some(failed) = batch.run(round, async { body }).await { return failed; }
//! }
//! ```
//! The body runs once, and again only for keys whose loader elsewhere gave up.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Result, Type};

use crate::argument::Argument;
use crate::batch_key::BatchKey;
use crate::cached::Refusable;
use crate::copies::{self, Owned, Passing, inner_name};
use crate::function::Function;
use crate::named_cache;
use crate::options::{Form, Known, Options, unknown};
use crate::portable::Portable;
use crate::syntax::{local, unwrapped};

const KNOWN: &[Known] = &[
    ("keys", Form::Expr, " = ids"),
    ("skip", Form::List, "(a, b)"),
    ("fallback", Form::Expr, " = |refusal| …"),
    ("soft_timeout", Form::Expr, " = \"100ms\""),
    ("cache", Form::Expr, " = self.users"),
    ("crate", Form::Expr, " = path"),
];

pub fn expand(options: TokenStream, mut function: Function) -> Result<TokenStream> {
    let (handle, options) = Options::with_handle(function.adopt(options), KNOWN)?;
    let root = options.root()?;
    let glue = quote!(#root::__private);
    function.carry_spawns(&glue);
    let is_portable = is_portable(&options, &function)?;
    if is_portable {
        function.rename_self();
    }
    let named = named_cache::bind(handle.as_ref(), &options, &function, &glue);
    let (Some((bind_cache, cache)), Some(Expr::Path(wanted))) = (named, options.expr("keys"))
    else {
        let message = "name the cache and the argument that holds the keys: \
                       `#[cached_batch(Self::cache, keys = ids)]`, or `(cache = self.users, keys = ids)`";
        return Err(Error::new(Span::call_site(), message));
    };
    let Some(keys) = function.arguments.iter().find(|it| wanted.path.is_ident(&it.ident)) else {
        let names: Vec<_> = function.arguments.iter().map(|it| it.ident.to_string()).collect();
        let given = quote!(#wanted).to_string();
        return Err(unknown("argument", &given, wanted.span(), names.iter().map(String::as_str)));
    };
    let [shape, start, batch, round, missing] =
        ["shape", "start", "batch", "round", "missing"].map(local);
    let [output, refusal, fallback, can_be_refused] =
        ["output", "refusal", "fallback", "can_be_refused"].map(local);
    let (before, run) = match is_portable {
        true => run_anywhere(&options, &function, keys, &glue)?,
        false => run_here(&function, keys, &glue),
    };

    let (errors, make_error) = function.errors_with(&cache.to_token_stream(), &glue);
    let refusable = Refusable::new(&options, &function, &glue)?;
    let (chosen, on_refusal) = match (&refusable, options.has("fallback")) {
        (_, false) if options.has("cache") => {
            (quote!(#start.fallback(#shape, #make_error)), quote!(return #refusal))
        }
        (Refusable { argument, on_refusal, .. }, has_own) => {
            (quote!((#glue::for_batch(#argument), #has_own)), on_refusal.clone())
        }
    };
    let steps = refusable.around(quote! {
        loop {
            let #round = match ::std::boxed::Box::pin(#batch.next(&#fallback)).await {
                #glue::Step::Done(#output) => return #output,
                #glue::Step::Refused(#refusal) => #on_refusal,
                #glue::Step::Run(#round) => #round,
            };
            let #missing = #round.keys();
            if let ::core::option::Option::Some(#output) = { #run } {
                return #output;
            }
        }
    });
    // A return type that is no map is reported on itself.
    let returned = Ident::new("shape", shape.span().located_at(function.value_part().span()));
    let key = BatchKey {
        options: &options,
        function: &function,
        handle: handle.as_ref(),
        ids: keys,
        glue: &glue,
    };
    let (prelude, (guest, started)) = (function.prelude(&glue), key.start(&cache)?);
    let body = quote! {
        #prelude
        #bind_cache
        #guest
        let mut #start = #started;
        let (#fallback, #can_be_refused) = #chosen;
        let #output = #glue::batch_shape(&#start, #returned);
        let mut #batch = #start.batch(#output, #errors, #can_be_refused);
        #before
        #steps
    };
    Ok(function.finish(&root, body))
}

/// Whether the body may have to run in a task. With a handle only the option says so, since the
/// bounds that this takes would break the batches that have no need of it.
fn is_portable(options: &Options, function: &Function) -> Result<bool> {
    let message = "with `cache = …`, `soft_timeout` goes on its builder: `.soft_timeout(…)`";
    options.reject("soft_timeout", options.has("cache"), message)?;
    if options.has("soft_timeout") {
        function
            .arguments
            .iter()
            .try_for_each(|argument| Passing::required_of(argument).map(drop))?;
    }
    let is_possible = Portable::is_possible(function);
    let message = "`soft_timeout` runs the body in a task, so the function must be `Send`, and its \
                   arguments and result must have named types that are `'static`";
    options.reject("soft_timeout", !is_possible, message)?;
    Ok(is_possible && (options.has("cache") || options.has("soft_timeout")))
}

/// The keys that are missing, in the type of the argument that held them all.
fn missing_keys(keys: &Argument) -> TokenStream {
    let missing = local("missing");
    match unwrapped(&keys.ty) {
        Type::Reference(slice) if matches!(*slice.elem, Type::Slice(_)) => quote!(&#missing[..]),
        Type::Reference(_) => quote!(&#missing),
        _ => quote!(#missing),
    }
}

/// The statements before the loop, and the expression for one run of a body that borrows.
fn run_here(
    function: &Function,
    keys: &Argument,
    glue: &TokenStream,
) -> (TokenStream, TokenStream) {
    let (mut before, mut each_run) = (TokenStream::new(), TokenStream::new());
    for argument in function.arguments.iter().filter(|argument| !argument.is_self()) {
        let (ident, cfgs) = (&argument.ident, argument.cfgs());
        let value = match unwrapped(&argument.ty) {
            _ if *ident == keys.ident => missing_keys(keys),
            Type::Reference(reference) if reference.mutability.is_some() => quote!(&mut *#ident),
            Type::Reference(_) => quote!(#ident),
            _ => {
                before.extend(quote!(#cfgs let mut #ident = #ident;));
                quote!(#glue::Again(&mut #ident).argument())
            }
        };
        each_run.extend(quote!(#cfgs let #ident = #value;));
    }
    let [batch, round] = ["batch", "round"].map(local);
    let body = function.borrowing_body(glue, &function.rebindings());
    (before, quote!(#each_run ::std::boxed::Box::pin(#batch.run(#round, #body)).await))
}

/// The same for a body that runs on copies under `soft_timeout`.
fn run_anywhere(
    options: &Options,
    function: &Function,
    keys: &Argument,
    glue: &TokenStream,
) -> Result<(TokenStream, TokenStream)> {
    let body = Portable::new(function);
    let except = Some(&keys.ident);
    let [batch, round, kind] = ["batch", "round", "kind"].map(local);
    let again = |argument: &Argument, passing| match passing {
        _ if argument.ident == keys.ident => missing_keys(keys),
        Passing::Owned => {
            let (at, ident) =
                (Span::mixed_site().located_at(argument.name().span()), &argument.ident);
            let borrowed = quote_spanned!(at=> &#ident);
            quote!(#glue::repeat_clone(#borrowed).into_inner())
        }
        Passing::Borrowed | Passing::OptionalBorrow => argument.ident.to_token_stream(),
    };
    let on_copies = body.call(|argument, _| match argument.ident == keys.ident {
        true => missing_keys(keys),
        false => inner_name(argument).to_token_stream(),
    });
    let (on_arguments, (keep, restore)) = (body.call(again), body.keep(except, again));

    let mut checks = TokenStream::new();
    let timeout = match options.positive_duration("soft_timeout")? {
        None => quote!(::core::option::Option::None),
        Some(crate::duration::Span { tokens, .. }) => {
            for argument in function
                .arguments
                .iter()
                .filter(|it| it.ident != keys.ident && Passing::of(&it.ty) != Some(Passing::Owned))
            {
                let (cfgs, copy) = (argument.cfgs(), copies::copy(argument, Owned::Cloned, glue)?);
                checks.extend(quote!(#cfgs let _ = || #copy;));
            }
            quote!(::core::option::Option::Some(#tokens))
        }
    };
    let (keepers, closure, carrier, keys) =
        (body.keepers(glue, except), body.closure(), function.carrier(glue), &keys.ident);
    let before = quote! {
        #checks
        #keepers
        let #kind = #kind.with(&#glue::owned(#keys[..].first()).keeper());
        #kind.prepare_batch(&mut #batch, #timeout);
        #closure
    };
    let run = quote! {
        if #round.detaches() {
            #keep
            ::std::boxed::Box::pin(#kind.run_batch(&mut #batch, #round, async move { #restore #on_copies.await }, #carrier)).await
        } else {
            ::std::boxed::Box::pin(#batch.run(#round, #on_arguments)).await
        }
    };
    Ok((before, run))
}
