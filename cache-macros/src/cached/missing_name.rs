//! With the feature `redis`, a function that has a handle needs a `name`. A default name changes when
//! the code moves, and the releases of a deploy would then miss each other's invalidations.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;

use super::context::Context;
use crate::surroundings::Surroundings;

/// An item that fails to compile, if the name is missing. Its message has the default name.
pub fn check(Context { options, function, glue, .. }: &Context<'_>) -> Option<TokenStream> {
    let needs_name = cfg!(feature = "redis") && !options.has("name") && !options.has("local_only");
    let at = options.name("handle").filter(|_| needs_name)?.span();
    let before = "with the feature `redis`, a function that has a `handle` needs a `name`, or a deploy that \
                  moves it would lose invalidations. To keep its entries, add `name = \"";
    let (outer, advice) = outer_names(Surroundings::of(function.name()));
    let after = format!("{outer}.{}\"`{advice}", function.name().unraw());
    let call = quote_spanned!(at=> #glue::require_name(#before, ::core::module_path!(), #after));
    Some(quote!(const _: () = #call;))
}

/// What stands between the module and the function in a default name, and what the user must fill in.
fn outer_names(surroundings: Option<Surroundings>) -> (String, String) {
    let Some(Surroundings { own, types, .. }) = surroundings else {
        return (
            String::new(),
            ", with its type before the last part if it is in an `impl`".into(),
        );
    };
    let outer: String = own.outer.iter().map(|name| format!(".{name}")).collect();
    match own.implementor {
        None => (outer, String::new()),
        Some((ty, _)) if types.contains(&ty) => (format!("{outer}.{ty}"), String::new()),
        Some((ty, _)) if ty.contains('<') => {
            let advice = ", with each type's whole path, joined with `.`";
            (format!("{outer}.{}", ty.replace(' ', "")), advice.into())
        }
        Some((ty, _)) => {
            let advice = format!(", where MODULE is the one that defines `{ty}`, joined with `.`");
            (format!("{outer}.<impl_MODULE.{ty}>"), advice)
        }
    }
}
