//! The annotated function: its arguments, its return type and its body, with or without
//! `#[async_trait]`.

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Block, Error, Expr, FnArg, GenericParam, Ident, ImplItemFn, Lifetime, Result,
    ReturnType, Stmt, Type, parse_quote,
};

use crate::argument::{Argument, is_marked_unused};
use crate::rename_self::rename_in_body;
use crate::syntax::{
    arguments_of, as_generated, borrows, expect_as_allow, has_impl_trait, local, mentions, nameable,
};
use crate::{async_trait, spawns};

pub struct Function {
    pub item: ImplItemFn,
    pub arguments: Vec<Argument>,
    pub output: Type,
    body: Block,
    /// Set under `#[async_trait(?Send)]`.
    pub is_boxed_without_send: bool,
    /// The function and the attribute as they were written.
    original: (ImplItemFn, Ident, TokenStream),
}

impl Function {
    pub fn parse(attribute: &str, options: TokenStream, item: TokenStream) -> Result<Self> {
        let mut item: ImplItemFn = syn::parse2(item).map_err(|error| {
            let message = format!("`#[{attribute}]` goes on an async function that has a body");
            Error::new(error.span(), message)
        })?;
        // The new body awaits, so this expectation can't be met any more.
        let is_about_async =
            |it: &&mut Attribute| mentions(&it.meta, &format_ident!("unused_async"));
        item.attrs.iter_mut().filter(is_about_async).for_each(expect_as_allow);
        let original = (item.clone(), format_ident!("{attribute}"), options);
        let (output, mut body) = match (&item.sig.asyncness, &item.sig.output) {
            (Some(_), ReturnType::Default) => (parse_quote!(()), item.block.clone()),
            (Some(_), ReturnType::Type(_, ty)) => ((**ty).clone(), item.block.clone()),
            (None, _) => async_trait::inner_parts(&item).ok_or_else(|| {
                let message = format!("`#[{attribute}]` needs an async function; write `async fn`");
                Error::new_spanned(item.sig.fn_token, message)
            })?,
        };
        let mut arguments: Vec<_> =
            item.sig.inputs.iter_mut().enumerate().map(Argument::take).collect();
        let options = without_skip(&original.2);
        for Argument { names, used_by_options, .. } in &mut arguments {
            used_by_options.extend(names.iter().filter(|name| mentions(&options, name)).cloned());
        }
        if item.sig.asyncness.is_none() {
            async_trait::use_rebound(&mut body, &arguments);
        }
        let is_boxed_without_send =
            item.sig.asyncness.is_none() && !async_trait::is_send(&item.sig.output);
        Ok(Self { item, arguments, output, body, is_boxed_without_send, original })
    }

    /// `options`, in which a use of an argument such as `_id` counts as generated.
    pub fn adopt(&self, options: TokenStream) -> TokenStream {
        let is_unused_argument = |name: &Ident| {
            is_marked_unused(name) && self.arguments.iter().any(|it| it.names.contains(name))
        };
        let adopt = |token| match token {
            TokenTree::Ident(name) if is_unused_argument(&name) => as_generated(&name).into(),
            TokenTree::Group(group) => {
                let mut adopted = Group::new(group.delimiter(), self.adopt(group.stream()));
                adopted.set_span(group.span());
                adopted.into()
            }
            other => other,
        };
        match self.arguments.iter().flat_map(|it| &it.names).any(is_marked_unused) {
            true => options.into_iter().map(adopt).collect(),
            false => options,
        }
    }

    /// Prepares the body to run on a copy of `self`.
    pub fn rename_self(&mut self) {
        if let Some(FnArg::Receiver(receiver)) = self.item.sig.inputs.first_mut() {
            receiver.mutability = None;
            rename_in_body(&mut self.body.stmts);
        }
    }

    /// Has the futures that the body spawns stay part of its load.
    pub fn carry_spawns(&mut self, glue: &TokenStream) {
        spawns::carry_in(&mut self.body, &self.arguments, glue);
    }

    /// Tells apart two functions that have one path.
    pub fn body_digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.original.0.block.to_token_stream().to_string().hash(&mut hasher);
        hasher.finish()
    }

    /// Whether its body may await anything. A macro that it calls could.
    pub fn awaits(&self) -> bool {
        let body = self.original.0.block.to_token_stream().to_string();
        ["await", "join !", "join!", "select !", "select!"].iter().any(|word| body.contains(word))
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

    /// As [`Function::errors`] with what `cache` adds, and the function that makes a fallback's error.
    pub fn errors_with(
        &self,
        cache: &TokenStream,
        glue: &TokenStream,
    ) -> (TokenStream, TokenStream) {
        let (shape, own) = (local("shape"), self.errors(glue));
        let probe = quote!(#glue::error_of(#shape));
        match self.error_may_borrow() {
            true => (
                quote!(#glue::NotStatic::with_hooks_of(#probe, #cache, #own)),
                quote!(#glue::NotStatic::make_error(#probe)),
            ),
            false => (quote!(#probe.with_hooks_of(#cache, #own)), quote!(#probe.make_error())),
        }
    }

    /// The engine's `Carrier` for its error type.
    pub fn carrier(&self, glue: &TokenStream) -> TokenStream {
        let shape = local("shape");
        match has_impl_trait(&self.output) {
            true => quote!(#glue::NotSend::carrier(#glue::error_of(#shape))),
            false => quote!(#glue::error_of(#shape).carrier()),
        }
    }

    /// A probe can't see lifetimes, so it must not be asked about such an error.
    pub fn error_may_borrow(&self) -> bool {
        let error = self.spelled_result().map_or(&self.output, |(_, error)| error);
        borrows(error) || has_impl_trait(error) || self.may_borrow_through_generics(error)
    }

    /// Whether `ty` has one of the function's own type parameters that isn't `'static`.
    pub fn may_borrow_through_generics(&self, ty: &Type) -> bool {
        let generics = &self.item.sig.generics;
        let is_static = |name: &Ident, parameter: &GenericParam| {
            let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
            let about_it = predicates.filter(|predicate| mentions(predicate, name));
            mentions(&quote!(#parameter #(#about_it)*), &format_ident!("static"))
        };
        self.generics().any(|(name, it)| mentions(ty, name) && !is_static(name, it))
    }

    /// Lets `expression` see the names inside the patterns that it mentions.
    pub fn views(&self, expression: &impl ToTokens) -> TokenStream {
        let mentioned = self.arguments.iter().filter(|it| it.is_mentioned_in(expression));
        mentioned.filter_map(Argument::view).collect()
    }

    /// An async block that behaves as the bare function did, and has its warnings and errors.
    pub fn async_body(&self, glue: &TokenStream, bindings: &TokenStream) -> TokenStream {
        let (opening, anchor) = (self.at_body(quote!(async move)), anchor(glue));
        let block = self.block_after(&quote!(#anchor #bindings));
        quote!(#opening #block)
    }

    /// As [`Function::async_body`], but it borrows what `bindings` don't move.
    pub fn borrowing_body(&self, glue: &TokenStream, bindings: &TokenStream) -> TokenStream {
        let (opening, anchor) = (self.at_body(quote!(async)), anchor(glue));
        let block = self.block_after(&quote!(#anchor #bindings));
        quote!(#opening #block)
    }

    /// `{ { statements '_body: { … } } }`
    ///
    /// The outer braces are the user's, since Clippy passes over an async block that a macro has made.
    /// The next are the macro's, whose edition drops the temporaries of the body's last expression before
    /// the arguments. The label keeps the body's own braces from being called unused.
    pub fn block_after(&self, statements: &TokenStream) -> TokenStream {
        let (label, body) =
            (Lifetime::new("'_body", self.body.brace_token.span.open()), &self.body);
        self.at_body(
            Group::new(Delimiter::Brace, quote!({ #statements #label: #body })).into_token_stream(),
        )
    }

    /// Puts `tokens` where the body is, but not what their brackets hold.
    pub fn at_body(&self, tokens: TokenStream) -> TokenStream {
        let at_body = |mut token: TokenTree| {
            token.set_span(self.body.brace_token.span.join());
            token
        };
        tokens.into_iter().map(at_body).collect()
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

/// The options without `skip(…)`, which names arguments but doesn't use them.
fn without_skip(options: &TokenStream) -> TokenStream {
    let mut follows_skip = false;
    let is_kept = |token: &TokenTree| {
        let is_skip = matches!(token, TokenTree::Ident(ident) if ident == "skip");
        !std::mem::replace(&mut follows_skip, is_skip) || !matches!(token, TokenTree::Group(_))
    };
    options.clone().into_iter().filter(is_kept).collect()
}
