//! The types that tell instantiations apart where they share a cache and its keys don't show them.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Expr, Type};

use super::context::Context;
use super::key::{KeyPlan, Source};
use crate::argument::Argument;
use crate::syntax::{arguments_of, has_impl_trait, mentions, unwrapped};

/// A call on the engine's `Function`, or nothing if there are no such types.
pub fn mark(context: &Context<'_>, key: &KeyPlan<'_>) -> Option<TokenStream> {
    let Context { options, function, glue, .. } = context;
    // A default name has all of the types in it.
    if !options.has("name") && !options.has("handle") {
        return None;
    }
    let hides_type = |argument: &&Argument| {
        let mut unseen = function
            .generics()
            .filter(|(name, _)| key.parameters.iter().all(|(in_key, _)| in_key != name));
        has_impl_trait(&argument.ty) || unseen.any(|(name, _)| mentions(&argument.ty, name))
    };
    let names = function.arguments.iter().filter(hides_type).filter_map(|argument| {
        let (ident, cfgs) = (&argument.ident, argument.cfgs());
        if is_part(argument, &key.source) {
            Some(quote!(#cfgs #glue::own_type_name(&#ident)))
        } else {
            (!is_stand_in(&argument.ty))
                .then(|| quote!(#cfgs ::core::any::type_name_of_val(&#ident)))
        }
    });
    let names: Vec<_> = names.collect();
    (!names.is_empty()).then(|| quote!(.instantiated_with(&[#(#names),*])))
}

/// Whether the argument goes into the key whole.
fn is_part(argument: &Argument, source: &Source<'_>) -> bool {
    fn is_in(key: &Expr, argument: &Argument) -> bool {
        match key {
            Expr::Path(path) => path.path.is_ident(&argument.ident),
            Expr::Reference(reference) => is_in(&reference.expr, argument),
            Expr::Tuple(tuple) => tuple.elems.iter().any(|part| is_in(part, argument)),
            _ => false,
        }
    }
    match source {
        Source::Arguments(arguments) => arguments.iter().any(|it| it.ident == argument.ident),
        Source::Expression(key) => is_in(key, argument),
    }
}

/// Whether the type is the parameter itself, as in `db: impl Executor`. Skipping such an argument
/// says that any will do, and a pool and a connection must share entries. In `&Repo<T>` it is not.
fn is_stand_in(ty: &Type) -> bool {
    let pointee = |name| arguments_of(ty, name)?.first().copied();
    match (unwrapped(ty), ["Arc", "Box", "Option", "Pin", "Rc"].into_iter().find_map(pointee)) {
        (_, Some(inner)) => is_stand_in(inner),
        (Type::Reference(reference), _) => is_stand_in(&reference.elem),
        (Type::Path(path), _) => path.path.get_ident().is_some(),
        (other, _) => matches!(other, Type::ImplTrait(_)),
    }
}
