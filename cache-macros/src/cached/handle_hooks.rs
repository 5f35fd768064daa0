//! A function's hooks, as its handle applies them: to a key, with no other argument at hand.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Expr, Result, Type, TypeParamBound, WherePredicate};

use super::context::Context;
use super::hooks;
use crate::argument::Argument;
use crate::function::{Function, anchor};
use crate::syntax::{
    as_borrow, awaits, borrows, local, mentions, option_of, with_static_lifetimes,
};

/// An expression of the type `HandleHooks`. `key` has the arguments that the key is made of.
pub fn expand(context: &Context<'_>, key: &[&Argument], key_type: &Type) -> Result<TokenStream> {
    let Context { options, function, glue, .. } = context;
    let tags = over_key(context, key, "tags", hooks::tags(context)?)?;
    let valid_if = options.expr("valid_if").map(|test| {
        let views = function.views(test);
        quote!({ #views #test })
    });
    let valid_if = over_key(context, key, "valid_if", quote!(#valid_if))?;
    let fallback = optional(options.expr("fallback").map(|expr| {
        // Without a fallback of its own a handle would ignore the breaker, so it gets an empty one.
        fallback(context, key, expr).unwrap_or_else(|| quote!(|_, _| ::core::option::Option::None))
    }));
    let [hooks, shape, absence] = ["hooks", "shape", "absence"].map(local);
    let add_errors = can_copy_out(function, &options.expr("failure_if")).then(|| {
        let (prelude, errors) = (function.prelude(glue), hooks::errors(context));
        quote!({ #prelude #glue::error_of(#shape).add_to_handle(&mut #hooks, #errors); })
    });
    let mutable = add_errors.is_some().then(|| quote!(mut));
    Ok(quote!({
        let #mutable #hooks =
            #glue::HandleHooks::<#key_type, _>::new(#absence.none(), #tags, #valid_if, #fallback);
        #add_errors
        #hooks
    }))
}

fn optional(closure: Option<TokenStream>) -> TokenStream {
    match closure {
        Some(closure) => quote!(::core::option::Option::Some(#closure)),
        None => quote!(::core::option::Option::None),
    }
}

/// Whether `code` and the return type mean the same in the handle, which has none of the
/// function's own parameters, lifetimes or bounds.
fn can_copy_out(function: &Function, code: &impl ToTokens) -> bool {
    let is_own_parameter =
        |tokens: &TokenStream| function.generics().any(|(it, _)| mentions(tokens, it));
    let bounds_an_outer_type = |predicate: &WherePredicate| match predicate {
        WherePredicate::Type(it) => {
            it.bounds.iter().any(|bound| matches!(bound, TypeParamBound::Trait(_)))
                && !is_own_parameter(&it.bounded_ty.to_token_stream())
        }
        _ => false,
    };
    let clause = function.item.sig.generics.where_clause.iter();
    !borrows(&function.output)
        && !function.depends_on_generics(&function.output)
        && !is_own_parameter(&code.to_token_stream())
        && !clause.flat_map(|clause| &clause.predicates).any(bounds_an_outer_type)
}

/// An optional closure over the owned key, in which the key's arguments have their own names.
fn over_key(
    Context { options, function, .. }: &Context<'_>,
    key: &[&Argument],
    option: &str,
    result: TokenStream,
) -> Result<TokenStream> {
    let Some(expr) = options.expr(option) else {
        return Ok(optional(None));
    };
    let mut bindings = TokenStream::new();
    for argument in function.arguments.iter().filter(|argument| argument.is_mentioned_in(expr)) {
        let Some(part) = part_of(key, argument) else {
            let message = format!(
                "with `handle`, `{option}` sees only the arguments that the key is made of, since \
                 `put` and batches have no others, and `{}` is not one of them",
                argument.name(),
            );
            return Err(Error::new_spanned(expr, message));
        };
        let value = borrowed(&argument.ty, &part);
        bindings
            .extend(bind(argument, value.unwrap_or(quote!(::core::clone::Clone::clone(#part)))));
    }
    let key = local("key");
    Ok(optional(Some(quote!(|#key| { #bindings #result }))))
}

/// The fallback as a closure over the owned key. `None` if it needs more than that, which is no
/// error: the function itself can still use it.
fn fallback(
    Context { function, glue, .. }: &Context<'_>,
    key: &[&Argument],
    expr: &Expr,
) -> Option<TokenStream> {
    if awaits(expr) || !can_copy_out(function, expr) {
        return None;
    }
    let mut bindings = TokenStream::new();
    for argument in function.arguments.iter().filter(|argument| argument.is_mentioned_in(expr)) {
        let (ty, part) = (&argument.ty, part_of(key, argument)?);
        let value = match as_borrow(option_of(ty).unwrap_or(ty)) {
            _ if function.depends_on_generics(ty) => return None,
            Some(it) if it.mutability.is_none() && !borrows(&it.elem) => borrowed(ty, &part)?,
            None if !borrows(ty) => quote!(#glue::part_as::<#ty, _>(#part)?.cloned_part()?),
            _ => return None,
        };
        bindings.extend(bind(argument, value));
    }
    let (prelude, anchor) = (function.prelude(glue), anchor(glue));
    let result = hooks::fallback(expr, function);
    let [key, refusal, shape, output] = ["key", "refusal", "shape", "output"].map(local);
    let (ok, err) = (quote!(::core::result::Result::Ok), quote!(::core::result::Result::Err));
    Some(quote!(|#key, #refusal| {
        #prelude
        #bindings
        match #shape.split(#glue::without_waiting(async move { #anchor #result })?) {
            #ok(#output) => ::core::option::Option::Some(#ok(#output)),
            #err(#output) => #glue::error_of(#shape).erase(#output).map(#err),
        }
    }))
}

/// A reference to the part of `key` that holds the argument.
fn part_of(key: &[&Argument], argument: &Argument) -> Option<TokenStream> {
    let position = key.iter().position(|part| part.ident == argument.ident && !part.is_self())?;
    let (name, index) = (local("key"), syn::Index::from(position));
    Some(if key.len() == 1 { quote!(#name) } else { quote!((&#name.#index)) })
}

fn bind(argument: &Argument, value: TokenStream) -> TokenStream {
    let ident = &argument.ident;
    quote!(let #ident = #value; let _ = &#ident;)
}

/// Turns a reference to a part of the owned key into a `&T` or an `Option<&T>`, if `ty` is one.
fn borrowed(ty: &Type, part: &TokenStream) -> Option<TokenStream> {
    let borrow = |ty: &Type| {
        let target = with_static_lifetimes(&as_borrow(ty)?.elem);
        Some(quote!(::core::borrow::Borrow::<#target>::borrow))
    };
    match (borrow(ty), option_of(ty).and_then(borrow)) {
        (Some(borrow), _) => Some(quote!(#borrow(#part))),
        (_, Some(borrow)) => Some(quote!(#part.as_ref().map(#borrow))),
        _ => None,
    }
}
