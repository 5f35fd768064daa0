//! One argument of the annotated function, and how generated code binds it.
//!
//! Generated code allows a lint only where it would surely fire, since the user's crate may forbid it.
//! Most lints pass over tokens that a macro has made. Where a name is the user's, `let _ = &name` keeps
//! it from being unused.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Ident, Pat, PatIdent, ReceiverKind, Type, parse_quote};

use crate::syntax::{as_borrow, as_generated, expect_as_allow, is_nameable, mentions};

pub struct Argument {
    /// Its name in the new signature: its own, `self`, or one that stands for a pattern.
    pub ident: Ident,
    pub ty: Type,
    /// What the body binds it to. `None` for `self`.
    pattern: Option<Pat>,
    /// The names that the user can call it by.
    pub names: Vec<Ident>,
    /// Those of them that an option uses, and that are not unused even if the body ignores them.
    pub used_by_options: Vec<Ident>,
    pub attrs: Vec<Attribute>,
}

impl Argument {
    /// Describes an argument, and leaves a plain name in its place in the signature.
    pub fn take((position, input): (usize, &mut FnArg)) -> Self {
        let typed = match input {
            FnArg::Typed(typed) => typed,
            FnArg::Receiver(receiver) => {
                let ident = Ident::new("self", receiver.self_token.span);
                let ty = match &receiver.kind {
                    ReceiverKind::Reference(and, life, mutable) => {
                        parse_quote!(#and #life #mutable Self)
                    }
                    ReceiverKind::Typed(_, ty) => (**ty).clone(),
                    _ => parse_quote!(Self),
                };
                let (names, used_by_options, attrs) = (vec![ident.clone()], Vec::new(), Vec::new());
                return Self { ident, ty, pattern: None, names, used_by_options, attrs };
            }
        };
        let mut pattern = (*typed.pat).clone();
        let mut names = Vec::new();
        bindings(&mut pattern, |binding| names.push(binding.ident.clone()));
        let ident = match &pattern {
            Pat::Ident(plain) if plain.by_ref.is_none() && plain.subpat.is_none() => {
                usable(&plain.ident)
            }
            _ => Ident::new(&format!("argument_{position}"), Span::mixed_site()),
        };
        *typed.pat = parse_quote!(#ident);
        // They stand in two places now, and only one can meet an expectation.
        typed.attrs.iter_mut().for_each(expect_as_allow);
        let (ty, attrs) = ((*typed.ty).clone(), typed.attrs.clone());
        Self { ident, ty, pattern: Some(pattern), names, used_by_options: Vec::new(), attrs }
    }

    pub fn is_self(&self) -> bool {
        self.pattern.is_none()
    }

    /// What a message calls it.
    pub fn name(&self) -> &Ident {
        self.names.first().unwrap_or(&self.ident)
    }

    pub fn is_destructured(&self) -> bool {
        self.names != [self.ident.clone()]
    }

    pub fn is_mentioned_in(&self, tokens: &impl ToTokens) -> bool {
        self.names.iter().any(|name| mentions(tokens, name))
    }

    pub fn cfgs(&self) -> TokenStream {
        let cfgs = self.attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
        quote!(#(#cfgs)*)
    }

    /// Binds it as the signature did. That also moves it into the enclosing async block, where it
    /// is dropped in the order that it would have been.
    pub fn rebind(&self) -> TokenStream {
        let Self { ident, attrs, .. } = self;
        let (cfgs, uses) = (self.cfgs(), self.uses(&self.used_by_options));
        match &self.pattern {
            None => quote!(let _ = &#ident;),
            Some(pattern) if self.is_destructured() => {
                quote!(#cfgs let mut #ident = #ident; #(#attrs)* let #pattern = #ident; #uses)
            }
            // Clippy warns of a `let _name` that nothing uses.
            Some(pattern) if is_marked_unused(ident) => {
                quote!(#(#attrs)* let #pattern = #ident; #cfgs let _ = &#ident;)
            }
            Some(pattern) => {
                quote!(#(#attrs)* #[allow(clippy::shadow_same)] let #pattern = #ident; #uses)
            }
        }
    }

    /// Lets an option see a pattern's names, as references.
    pub fn view(&self) -> Option<TokenStream> {
        let mut pattern = self.pattern.clone().filter(|_| self.is_destructured())?;
        bindings(&mut pattern, |binding| {
            (binding.by_ref, binding.mutability, binding.ident) =
                (None, None, usable(&binding.ident));
        });
        let (ident, cfgs, uses) = (&self.ident, self.cfgs(), self.uses(&self.names));
        Some(match pattern {
            Pat::Reference(outer) => {
                let inner = outer.pat;
                quote!(#cfgs let #inner = &*#ident; #uses)
            }
            _ => quote!(#cfgs let #pattern = &#ident; #uses),
        })
    }

    fn uses(&self, names: &[Ident]) -> TokenStream {
        let (cfgs, names) = (self.cfgs(), names.iter().filter(|name| !is_marked_unused(name)));
        quote!(#(#cfgs let _ = &#names;)*)
    }
}

/// An expression for the names of these arguments' types, by which the engine recognises a connection.
pub fn type_names<'a>(arguments: impl IntoIterator<Item = &'a Argument>) -> TokenStream {
    let names = arguments.into_iter().map(|argument| {
        let (ident, ty, cfgs) = (&argument.ident, &argument.ty, argument.cfgs());
        // A borrow would keep the argument in the future of a hit, so the type is named if it can be.
        match is_nameable(ty) {
            true => quote!(#cfgs ::core::any::type_name::<#ty>()),
            false => quote!(#cfgs ::core::any::type_name_of_val(&#ident)),
        }
    });
    quote!(&[#(#names),*])
}

/// An expression for how many of them are a followed database's transactions that may use the cache.
pub fn plain_sessions(arguments: &[&Argument], glue: &TokenStream) -> TokenStream {
    // No statement runs on a shared borrow, and a use of it here would hide Clippy's `ptr_arg`.
    let is_shared =
        |it: &Argument| as_borrow(&it.ty).is_some_and(|borrow| borrow.mutability.is_none());
    let arguments = arguments.iter().filter(|it| cfg!(feature = "databases") && !is_shared(it));
    let counts = arguments.map(|argument| {
        let (ident, cfgs) = (&argument.ident, argument.cfgs());
        quote!(#cfgs #glue::Handed(&#ident).plain_sessions())
    });
    quote!(#glue::total([#(#counts),*]))
}

/// A name as the parts of a key have it, which is the same however the body uses it.
pub fn plain_name(name: &Ident) -> String {
    name.unraw().to_string().trim_start_matches('_').to_owned()
}

pub fn is_marked_unused(name: &Ident) -> bool {
    name.to_string().starts_with('_')
}

/// The name as generated code may use it. Clippy warns where the user's own `_name` is used.
fn usable(name: &Ident) -> Ident {
    if is_marked_unused(name) { as_generated(name) } else { name.clone() }
}

fn bindings(pattern: &mut Pat, each: impl FnMut(&mut PatIdent)) {
    struct Bindings<F>(F);

    impl<F: FnMut(&mut PatIdent)> VisitMut for Bindings<F> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            self.0(binding);
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    Bindings(each).visit_pat_mut(pattern);
}
