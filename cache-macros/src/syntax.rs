//! Small questions about, and rewrites of, the user's tokens.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Expr, GenericArgument, Ident, Lifetime, Meta, PathArguments, Type, TypeReference,
    parse_quote,
};

/// A generated local, which no name of the user's can meet.
pub fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// The user's name as a macro's token, which most lints pass over.
pub fn as_generated(name: &Ident) -> Ident {
    let mut name = name.clone();
    name.set_span(Span::call_site().located_at(name.span()));
    name
}

pub fn expect_as_allow(attribute: &mut Attribute) {
    if let Meta::List(list) = &mut attribute.meta
        && list.path.is_ident("expect")
    {
        list.path = parse_quote!(allow);
    }
}

/// Whether `name` stands in `tokens` by itself, and not as a field, a method or a path's tail.
/// That includes `{name}` in a format string.
pub fn mentions(tokens: &impl ToTokens, name: &Ident) -> bool {
    let mut previous = ' ';
    tokens.to_token_stream().into_iter().any(|token| {
        let found = match &token {
            TokenTree::Ident(ident) => ident == name && previous != '.',
            TokenTree::Group(group) => mentions(&group.stream(), name),
            TokenTree::Literal(text) => {
                let text = text.to_string();
                [format!("{{{name}}}"), format!("{{{name}:"), format!("{name}$")]
                    .iter()
                    .any(|it| text.contains(it))
            }
            TokenTree::Punct(_) => false,
        };
        previous = match token {
            // The second dot of `..` starts no field.
            TokenTree::Punct(punct) if previous != '.' => punct.as_char(),
            _ => ' ',
        };
        found
    })
}

pub fn awaits(tokens: &impl ToTokens) -> bool {
    tokens.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == "await",
        TokenTree::Group(group) => awaits(&group.stream()),
        TokenTree::Literal(_) | TokenTree::Punct(_) => false,
    })
}

pub fn unwrapped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => unwrapped(&group.elem),
        Type::Paren(paren) => unwrapped(&paren.elem),
        other => other,
    }
}

/// The type arguments of a type that is spelled `name` or `name<…>`.
pub fn arguments_of<'a>(ty: &'a Type, name: &str) -> Option<Vec<&'a Type>> {
    let Type::Path(path) = unwrapped(ty) else {
        return None;
    };
    let last = path.path.segments.last().filter(|last| last.ident == name)?;
    let PathArguments::AngleBracketed(list) = &last.arguments else {
        return Some(Vec::new());
    };
    let types = list.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    });
    Some(types.collect())
}

/// `T`, for a type that is spelled `Option<T>`.
pub fn option_of(ty: &Type) -> Option<&Type> {
    arguments_of(ty, "Option")?.first().copied()
}

/// The reference, unless it is `'static` and so as good as owned.
pub fn as_borrow(ty: &Type) -> Option<&TypeReference> {
    match unwrapped(ty) {
        Type::Reference(reference) => {
            reference.lifetime.as_ref().is_none_or(|it| it.ident != "static").then_some(reference)
        }
        _ => None,
    }
}

#[derive(Default)]
struct Contents {
    borrows: bool,
    borrows_mutably: bool,
    impl_trait: bool,
}

impl<'a> Visit<'a> for Contents {
    fn visit_type(&mut self, ty: &'a Type) {
        self.borrows |= as_borrow(ty).is_some();
        self.borrows_mutably |= matches!(ty, Type::Reference(it) if it.mutability.is_some());
        self.impl_trait |= matches!(ty, Type::ImplTrait(_));
        // Lifetimes inside these belong to a function's parameters, not to the value.
        if !matches!(ty, Type::FnPtr(_) | Type::ImplTrait(_)) {
            visit::visit_type(self, ty);
        }
    }

    fn visit_parenthesized_generic_arguments(&mut self, _: &'a syn::ParenthesizedGenericArguments) {
    }

    fn visit_lifetime(&mut self, lifetime: &'a Lifetime) {
        self.borrows |= lifetime.ident != "static";
    }
}

fn contents(ty: &Type) -> Contents {
    let mut contents = Contents::default();
    contents.visit_type(ty);
    contents
}

pub fn borrows(ty: &Type) -> bool {
    contents(ty).borrows
}

pub fn borrows_mutably(ty: &Type) -> bool {
    contents(ty).borrows_mutably
}

pub fn has_impl_trait(ty: &Type) -> bool {
    contents(ty).impl_trait
}

/// `ty` with each part replaced that `replace` has a type for.
pub fn replaced(ty: &Type, replace: impl Fn(&Type) -> Option<Type>) -> Type {
    struct Replacer<F>(F);

    impl<F: Fn(&Type) -> Option<Type>> VisitMut for Replacer<F> {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            match self.0(ty) {
                Some(other) => *ty = other,
                None => visit_mut::visit_type_mut(self, ty),
            }
        }
    }

    let mut ty = ty.clone();
    Replacer(replace).visit_type_mut(&mut ty);
    ty
}

/// `ty` as it can be written inside a body.
pub fn nameable(ty: &Type) -> Type {
    replaced(ty, |part| matches!(part, Type::ImplTrait(_)).then(|| parse_quote!(_)))
}

/// Whether `ty` can be written inside a body as it is. A macro may hide an `impl Trait`.
pub fn is_nameable(ty: &Type) -> bool {
    let is_nameable = std::cell::Cell::new(true);
    replaced(ty, |part| {
        is_nameable.update(|so_far| so_far && !matches!(part, Type::ImplTrait(_) | Type::Macro(_)));
        None
    });
    is_nameable.get()
}

/// `&T` for `&'a T`, and `Option<&T>` for `Option<&'a T>`.
pub fn without_outer_lifetime(ty: &Type) -> Type {
    replaced(ty, |part| {
        as_borrow(part).map(|it| Type::Reference(TypeReference { lifetime: None, ..it.clone() }))
    })
}

/// `ty` as it can be written where the function's lifetimes are not in scope.
pub fn with_static_lifetimes(ty: &Type) -> Type {
    struct Static;

    impl VisitMut for Static {
        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            *lifetime = parse_quote!('static);
        }

        fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
            reference.lifetime = Some(parse_quote!('static));
            self.visit_type_mut(&mut reference.elem);
        }
    }

    let mut ty = ty.clone();
    Static.visit_type_mut(&mut ty);
    ty
}

/// A reference to a key. A tuple is borrowed part by part, so that it moves no argument.
pub fn borrowed_key(key: &Expr) -> TokenStream {
    let borrow = |part: &Expr| {
        let reference = syn::ExprReference {
            attrs: Vec::new(),
            and_token: syn::Token![&](
                Span::call_site().located_at(syn::spanned::Spanned::span(part)),
            ),
            mutability: None,
            expr: Box::new(part.clone()),
        };
        reference.into_token_stream()
    };
    match key {
        Expr::Tuple(tuple) => {
            let parts = tuple.elems.iter().map(borrow);
            quote!(&(#(#parts,)*))
        }
        other => borrow(other),
    }
}

/// `ty` with each borrow replaced by the type that owns it.
pub fn owned_type(ty: &Type) -> Type {
    let owned = replaced(ty, |part| {
        let target = unwrapped(&as_borrow(part)?.elem);
        Some(match target {
            Type::Slice(slice) => {
                let element = owned_type(&slice.elem);
                parse_quote!(::std::vec::Vec<#element>)
            }
            _ if arguments_of(target, "str").is_some() => parse_quote!(::std::string::String),
            _ if arguments_of(target, "Path").is_some() => {
                parse_quote!(<#target as ::std::borrow::ToOwned>::Owned)
            }
            _ => owned_type(target),
        })
    });
    with_static_lifetimes(&owned)
}
