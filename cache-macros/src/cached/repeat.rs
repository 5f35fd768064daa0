//! Lets the audit run a body that stays in its caller more than once.
//!
//! ```text
//! let mut held = name;
//! loop {
//!     let spare = run.spare(&held, …);                  // a clone, but only for an audit
//!     let (name, conn) = (held, &mut *conn);
//!     let output = call.run(run, async move { body }).await;
//!     let (Some(next), Some(spare)) = (call.again(), spare) else { return output };
//!     (run, held) = (next, spare);
//! }
//! ```

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Lifetime, Type};

use crate::argument::Argument;
use crate::function::Function;
use crate::syntax::{as_borrow, local};

/// Statements that take the second step with `body`, an expression that moves the arguments, and return.
pub fn run(function: &Function, body: &TokenStream, glue: &TokenStream) -> TokenStream {
    let [call, run, next, output] = ["call", "run", "next", "output"].map(local);
    let step = quote!(#call.run(#run, ::core::pin::pin!(#body)).await);
    let is_shared = |it: &Argument| as_borrow(&it.ty).is_some_and(|it| it.mutability.is_none());
    // `self` can't be bound anew, and an error that borrows from one run would outlive it.
    if function.arguments.iter().any(|it| it.is_self() && !is_shared(it))
        || function.error_may_borrow()
    {
        return quote!(return #step;);
    }
    let [mut before, mut each_run, mut after] = <[TokenStream; 3]>::default();
    for (position, argument) in function.arguments.iter().enumerate().filter(|it| !is_shared(it.1))
    {
        let (Argument { ident, attrs, .. }, cfgs) = (argument, argument.cfgs());
        let [held, spare] = ["held", "spare"].map(|name| local(&format!("{name}_{position}")));
        let rebind = quote!(#(#attrs)* #[allow(clippy::shadow_unrelated)] let #ident);
        if can_reborrow(&argument.ty) {
            before.extend(quote!(#cfgs let #held = #ident;));
            each_run.extend(quote!(#rebind = &mut *#held;));
            continue;
        }
        before.extend(quote!(#cfgs let mut #held = #ident;));
        each_run.extend(quote! {
            #cfgs let #spare =
                #run.spare(&#held, #glue::owned(::core::option::Option::Some(&#held)).copier());
            #rebind = #held;
        });
        after.extend(quote! {
            #cfgs let ::core::option::Option::Some(#spare) = #spare else { return #output };
            #cfgs { #held = #spare; }
        });
    }
    quote! {
        let mut #run = #run;
        #before
        loop {
            #run.allow_repeat();
            #each_run
            let #output = #step;
            let ::core::option::Option::Some(#next) = #call.again() else { return #output };
            #run = #next;
            #after
        }
    }
}

/// A body may need a borrow for all of a lifetime that the user has named. `#[async_trait]` names them all.
fn can_reborrow(ty: &Type) -> bool {
    let is_unnamed =
        |life: &Lifetime| life.ident == "_" || life.ident.to_string().starts_with("life");
    as_borrow(ty).is_some_and(|borrow| borrow.lifetime.as_ref().is_none_or(is_unnamed))
}
