//! The annotated function: its arguments, its return type and its body, with or without
//! `#[async_trait]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Error, Expr, FnArg, GenericArgument, GenericParam, Ident, ImplItemFn, Pat, PatIdent,
    PathArguments, ReceiverKind, Result, ReturnType, Stmt, Type, TypeParamBound, parse_quote,
};

use crate::syntax::{arguments_of, borrows, has_impl_trait, local, mentions, nameable};

pub struct Argument {
    /// Its name in the new signature: its own, `self`, or one that stands for a pattern.
    pub ident: Ident,
    pub ty: Type,
    /// What the body binds it to. `None` for `self`.
    pub pattern: Option<Pat>,
    /// The names that the user can call it by.
    pub names: Vec<Ident>,
    pub attrs: Vec<Attribute>,
}

impl Argument {
    pub fn is_self(&self) -> bool {
        self.pattern.is_none()
    }

    fn is_destructured(&self) -> bool {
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
        let cfgs = self.cfgs();
        match &self.pattern {
            None => quote!(let _ = &#ident;),
            Some(pattern) if self.is_destructured() => quote! {
                #cfgs #[allow(unused_mut)] let mut #ident = #ident;
                #(#attrs)* let #pattern = #ident;
            },
            Some(pattern) => quote! {
                #(#attrs)*
                #[allow(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]
                let #pattern = #ident;
            },
        }
    }

    /// Lets an option see a pattern's names, as references.
    pub fn view(&self) -> Option<TokenStream> {
        let mut pattern = self.pattern.clone().filter(|_| self.is_destructured())?;
        bindings(&mut pattern, |binding| (binding.by_ref, binding.mutability) = (None, None));
        let (ident, cfgs) = (&self.ident, self.cfgs());
        Some(match pattern {
            Pat::Reference(outer) => {
                let inner = outer.pat;
                quote!(#cfgs #[allow(unused_variables)] let #inner = &*#ident;)
            }
            _ => quote!(#cfgs #[allow(unused_variables)] let #pattern = &#ident;),
        })
    }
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

pub struct Function {
    pub item: ImplItemFn,
    pub arguments: Vec<Argument>,
    pub output: Type,
    pub body: Vec<Stmt>,
    /// The function and the attribute as they were written.
    original: (ImplItemFn, Ident, TokenStream),
}

impl Function {
    pub fn parse(attribute: &str, options: TokenStream, item: TokenStream) -> Result<Self> {
        let mut item: ImplItemFn = syn::parse2(item).map_err(|error| {
            let message = format!("`#[{attribute}]` goes on an async function that has a body");
            Error::new(error.span(), message)
        })?;
        let original = (item.clone(), format_ident!("{attribute}"), options);
        let (output, body) = match (&item.sig.asyncness, &item.sig.output) {
            (Some(_), ReturnType::Default) => (parse_quote!(()), item.block.stmts.clone()),
            (Some(_), ReturnType::Type(_, ty)) => ((**ty).clone(), item.block.stmts.clone()),
            (None, _) => under_async_trait(&item).ok_or_else(|| {
                let message = format!("`#[{attribute}]` needs an async function; write `async fn`");
                Error::new_spanned(item.sig.fn_token, message)
            })?,
        };
        let mut arguments: Vec<_> =
            item.sig.inputs.iter_mut().enumerate().map(take_argument).collect();
        // An argument that an option uses is not unused, even if the body ignores it.
        for argument in arguments.iter_mut().filter(|it| it.is_mentioned_in(&original.2)) {
            argument.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
        Ok(Self { item, arguments, output, body, original })
    }

    pub fn name(&self) -> &Ident {
        &self.item.sig.ident
    }

    /// The function's own type and const parameters.
    pub fn generics(&self) -> impl Iterator<Item = (&Ident, &GenericParam)> {
        self.item.sig.generics.params.iter().filter_map(|parameter| match parameter {
            GenericParam::Type(ty) => Some((&ty.ident, parameter)),
            GenericParam::Const(constant) => Some((&constant.ident, parameter)),
            GenericParam::Lifetime(_) => None,
        })
    }

    pub fn depends_on_generics(&self, ty: &Type) -> bool {
        has_impl_trait(ty) || self.generics().any(|(name, _)| mentions(ty, name))
    }

    /// The value and error types, where the return type spells out `Result<V, E>`.
    pub fn spelled_result(&self) -> Option<(&Type, &Type)> {
        match arguments_of(&self.output, "Result")?[..] {
            [value, error] => Some((value, error)),
            _ => None,
        }
    }

    /// The return type, less its error type if that can be seen.
    pub fn value_part(&self) -> &Type {
        self.spelled_result().map_or(&self.output, |(value, _)| value)
    }

    /// Declares `shape`, and imports what its probes need.
    pub fn prelude(&self, glue: &TokenStream) -> TokenStream {
        let (shape, output) = (local("shape"), nameable(&self.output));
        let probe = match has_impl_trait(&self.output) && arguments_of(&output, "Result").is_none()
        {
            true => quote!(#glue::Plain::<#output>(::core::marker::PhantomData)),
            false => quote!(#glue::Probe::<#output>::new().shape()),
        };
        quote! {
            #[allow(unused_imports)]
            use #glue::fallbacks::*;
            let #shape = #probe;
        }
    }

    /// The hooks that follow from its error type.
    pub fn errors(&self, glue: &TokenStream) -> TokenStream {
        let shape = local("shape");
        match self.error_may_borrow() {
            true => quote!(#glue::NotClone::errors(#glue::error_of(#shape))),
            false => quote!(#glue::error_of(#shape).errors()),
        }
    }

    /// A probe can't see lifetimes, so it must not be asked about such an error.
    pub fn error_may_borrow(&self) -> bool {
        let error = self.spelled_result().map_or(&self.output, |(_, error)| error);
        let generics = &self.item.sig.generics;
        let is_static = |name: &Ident, parameter: &GenericParam| {
            let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
            let about_it = predicates.filter(|predicate| mentions(predicate, name));
            mentions(&quote!(#parameter #(#about_it)*), &format_ident!("static"))
        };
        borrows(error)
            || has_impl_trait(error)
            || self.generics().any(|(name, it)| mentions(error, name) && !is_static(name, it))
    }

    /// Lets `expression` see the names inside the patterns that it mentions.
    pub fn views(&self, expression: &impl ToTokens) -> TokenStream {
        let mentioned = self.arguments.iter().filter(|it| it.is_mentioned_in(expression));
        mentioned.filter_map(Argument::view).collect()
    }

    /// The inside of an async block that behaves as the bare function did.
    ///
    /// ```text
    /// if let Some(output) = anchor(shape) { return output; }   // so that `?` knows its type
    /// let id = id;
    /// let output: R = { … };
    /// output
    /// ```
    pub fn wrapped_body(&self, glue: &TokenStream, bindings: TokenStream) -> TokenStream {
        let (anchor, output) = (anchor(glue), local("output"));
        let (ty, body) = (nameable(&self.output), &self.body);
        quote! {
            #anchor
            #bindings
            let #output: #ty = { #(#body)* };
            #[allow(unreachable_code)]
            #output
        }
    }

    pub fn rebindings(&self) -> TokenStream {
        self.arguments.iter().map(Argument::rebind).collect()
    }

    /// The function with a new body.
    pub fn finish(mut self, root: &TokenStream, body: TokenStream) -> TokenStream {
        if let Some(reordered) = self.behind_instrument(root) {
            return reordered;
        }
        let body = match self.item.sig.asyncness {
            Some(_) => body,
            None => quote!(::std::boxed::Box::pin(async move { #body })),
        };
        self.item.block.stmts = vec![Stmt::Expr(Expr::Verbatim(body), None)];
        self.item.into_token_stream()
    }

    /// `#[instrument]` reads the names inside patterns, which the new signature no longer has, so
    /// with patterns it is let go first.
    fn behind_instrument(&self, root: &TokenStream) -> Option<TokenStream> {
        let (mut item, attribute, options) = self.original.clone();
        let is_instrument = |attr: &Attribute| {
            attr.path().segments.last().is_some_and(|last| last.ident == "instrument")
        };
        let position = item.attrs.iter().position(is_instrument)?;
        let has_names_inside = |it: &Argument| it.is_destructured() && !it.names.is_empty();
        self.arguments.iter().any(has_names_inside).then(|| {
            let instrument = item.attrs.remove(position);
            quote!(#instrument #[#root::#attribute(#options)] #item)
        })
    }
}

/// A `return` that never runs. It gives an async block the function's return type, so that `?` and
/// coercions inside the block work as they did.
pub fn anchor(glue: &TokenStream) -> TokenStream {
    let (shape, output) = (local("shape"), local("output"));
    quote! {
        if let ::core::option::Option::Some(#output) = #glue::anchor(#shape) {
            return #output;
        }
    }
}

/// Describes an argument, and leaves a plain name in its place in the signature.
fn take_argument((position, input): (usize, &mut FnArg)) -> Argument {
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
            return Argument {
                names: vec![ident.clone()],
                ident,
                ty,
                pattern: None,
                attrs: Vec::new(),
            };
        }
    };
    let mut pattern = (*typed.pat).clone();
    let mut names = Vec::new();
    bindings(&mut pattern, |binding| names.push(binding.ident.clone()));
    let ident = match &pattern {
        Pat::Ident(plain) if plain.by_ref.is_none() && plain.subpat.is_none() => {
            plain.ident.clone()
        }
        _ => Ident::new(&format!("argument_{position}"), Span::mixed_site()),
    };
    *typed.pat = parse_quote!(#ident);
    Argument {
        ident,
        ty: (*typed.ty).clone(),
        pattern: Some(pattern),
        names,
        attrs: typed.attrs.clone(),
    }
}

/// `#[async_trait]` expands first, and leaves
/// `fn … -> Pin<Box<dyn Future<Output = R>>> { Box::pin(async move { body }) }`.
fn under_async_trait(item: &ImplItemFn) -> Option<(Type, Vec<Stmt>)> {
    let ([Stmt::Expr(Expr::Call(call), None)], ReturnType::Type(_, pinned)) =
        (&item.block.stmts[..], &item.sig.output)
    else {
        return None;
    };
    let boxed = *arguments_of(pinned, "Pin")?.first()?;
    let (Expr::Async(block), Type::TraitObject(future)) =
        (call.args.first()?, *arguments_of(boxed, "Box")?.first()?)
    else {
        return None;
    };
    let TypeParamBound::Trait(future) = future.bounds.first()? else {
        return None;
    };
    let PathArguments::AngleBracketed(list) = &future.path.segments.last()?.arguments else {
        return None;
    };
    match list.args.first()? {
        GenericArgument::AssocType(output) => Some((output.ty.clone(), block.block.stmts.clone())),
        _ => None,
    }
}
