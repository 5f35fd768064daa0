//! One part of a key in generated code, and the message for a part that can't be one.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Ident, Type};

use super::context::Context;
use crate::argument::Argument;
use crate::key_arguments;
use crate::syntax::{arguments_of, as_borrow, local, option_of, owned_type};

/// A reference to the argument, which is one of `all` that make the key.
pub fn of_argument(context: &Context<'_>, argument: &Argument, all: &[&Argument]) -> TokenStream {
    let (ident, name, cfgs) = (&argument.ident, argument.name(), argument.cfgs());
    let what =
        if argument.is_self() { "`self`".to_owned() } else { format!("the argument `{name}`") };
    let (message, label) =
        (format!("{what} can't be part of the key"), advice(context, argument, all));
    let at = Span::call_site().located_at(name.span());
    let borrowed = match unsized_view(&argument.ty) {
        Some(view) => quote!(&::core::convert::identity::<&#view>(#ident)),
        None => quote_spanned!(at=> &#ident),
    };
    let part = checked(&borrowed, at, (&message, &label), &context.glue);
    quote!(#cfgs #part)
}

/// Each fix is written out whole, so that it compiles beside the other options.
fn advice(Context { options, .. }: &Context<'_>, argument: &Argument, all: &[&Argument]) -> String {
    let skip = key_arguments::skip_with(options, argument);
    if argument.is_self() {
        return format!(
            "write `{skip}` if all instances share their entries, `cache = self.users` if each has \
             its own, or `key = …`"
        );
    }
    let fix = match bits_of(&argument.ty) {
        None => "derive `Serialize` and `Hash` for its type, or write `key = …`".to_owned(),
        Some(_) => {
            let key = listed(all.iter().map(|it| match bits_of(&it.ty) {
                Some((method, _)) => format!("{}.{method}", it.name()),
                None => listed(it.names.iter().map(Ident::to_string)),
            }));
            let owned = |ty| {
                owned_type(ty)
                    .to_token_stream()
                    .to_string()
                    .replace(":: ", "::")
                    .replace(" ::", "::")
            };
            let types = listed(
                all.iter().map(|it| bits_of(&it.ty).map_or_else(|| owned(&it.ty), |it| it.1)),
            );
            let key_type =
                if options.has("handle") { format!(", key_type = {types}") } else { String::new() };
            let instead = if options.has("skip") { " in place of `skip`" } else { "" };
            format!("a float is not `Hash`; write `key = {key}{key_type}`{instead}")
        }
    };
    format!("{fix}, or `{skip}` if the result does not depend on it")
}

/// For a float or an optional one, the call that gives its bits, and their type.
fn bits_of(ty: &Type) -> Option<(String, String)> {
    let ty = as_borrow(ty).map_or(ty, |reference| &reference.elem);
    let inner = option_of(ty).unwrap_or(ty);
    let width = [32, 64].into_iter().find(|it| arguments_of(inner, &format!("f{it}")).is_some())?;
    Some(match option_of(ty) {
        Some(_) => (format!("map(f{width}::to_bits)"), format!("Option<u{width}>")),
        None => ("to_bits()".to_owned(), format!("u{width}")),
    })
}

/// One alone, or several as a tuple.
fn listed(parts: impl Iterator<Item = String>) -> String {
    match &parts.collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        several => format!("({})", several.join(", ")),
    }
}

/// What a `&Vec`, a `&String` or a `&PathBuf` derefs to, which encodes alike. If the key used the
/// argument as it is, Clippy would no longer tell the user that a slice would do.
fn unsized_view(ty: &Type) -> Option<TokenStream> {
    let target = &as_borrow(ty).filter(|it| it.mutability.is_none())?.elem;
    let Type::Path(path) = &**target else { return None };
    let is_standard = path.path.segments.len() == 1 || path.path.segments[0].ident == "std";
    let count = |name| arguments_of(target, name).filter(|_| is_standard).map(|it| it.len());
    match (count("Vec"), count("String"), count("PathBuf")) {
        (Some(1), ..) => Some(quote!([_])),
        (_, Some(0), _) => Some(quote!(str)),
        (.., Some(0)) => Some(quote!(::std::path::Path)),
        _ => None,
    }
}

/// `part` if it can be in a key, and otherwise one error `at` the user's token. The trait is declared
/// here, since only its own attribute can put the argument's name into that error.
pub fn checked(
    part: &TokenStream,
    at: Span,
    (message, label): (&str, &str),
    glue: &TokenStream,
) -> TokenStream {
    // The compiler shows the whole path of a name that the crate has twice.
    let requirement = format_ident!("KeyAt{}x{}", at.unwrap().line(), at.unwrap().column());
    let method = Ident::new("in_key", Span::call_site().located_at(at));
    let (checked, value) = (local("part"), quote!(#glue::Part(#part)));
    // A `match`, so that the key's temporaries outlive the block.
    quote!((match #value { #checked => {
        #[diagnostic::on_unimplemented(message = #message, label = #label)]
        trait #requirement<T: ?::core::marker::Sized>: ::core::marker::Sized {
            fn in_key<Never>(self) -> Never where T: #requirement<T> {
                loop {}
            }
        }
        #[diagnostic::do_not_recommend]
        impl<T: ?::core::marker::Sized> #requirement<T> for #glue::Part<'_, T> {}
        #checked.#method()
    }}))
}
