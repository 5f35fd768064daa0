//! Keeps the futures that a cached body spawns part of its load.
//!
//! ```text
//! tokio::spawn(role(user))    becomes    tokio::spawn(Spawned(role(user)).carried())
//! ```
//!
//! Any function or method may be called `spawn`, so `carried` leaves what is no future as it is.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, ExprCall, ExprMethodCall, Ident, Item, Local, Macro, Pat, Token, Type, parse_quote,
};

use crate::argument::Argument;
use crate::syntax::{arguments_of, local, unwrapped};

type Arguments = Punctuated<Expr, Token![,]>;

/// Each with its number of arguments, of which the future is the first.
const SPAWNS: [(&str, usize); 4] =
    [("spawn", 1), ("spawn_local", 1), ("spawn_on", 2), ("spawn_local_on", 2)];

/// Their result has whichever type the call around them needs, which a wrapper would hide.
const INFERRED: [&str; 7] = ["collect", "default", "from", "into", "parse", "try_from", "try_into"];

pub fn carry_in(body: &mut Block, arguments: &[Argument], glue: &TokenStream) {
    Carrier { arguments, glue }.visit_block_mut(body);
}

struct Carrier<'a> {
    arguments: &'a [Argument],
    glue: &'a TokenStream,
}

/// The name of the function at this path, unless its types are spelt out.
fn function_name(path: &Expr) -> Option<&Ident> {
    let Expr::Path(path) = path else { return None };
    path.path.segments.last().filter(|last| last.arguments.is_none()).map(|last| &last.ident)
}

impl Carrier<'_> {
    fn carry(&self, function: &Ident, arguments: &mut Arguments) {
        let is_spawn =
            SPAWNS.iter().any(|(name, count)| function == name && arguments.len() == *count);
        if let Some(future) = arguments.first_mut().filter(|it| is_spawn && self.may_be_future(it))
        {
            let glue = self.glue;
            *future = parse_quote!(#glue::Spawned(#future).carried());
        }
    }

    fn may_be_future(&self, expr: &Expr) -> bool {
        let is_inferred = |name: &Ident| INFERRED.iter().any(|it| name == it);
        match expr {
            Expr::Call(call) => !function_name(&call.func).is_some_and(is_inferred),
            Expr::MethodCall(call) if call.method == "unwrap" || call.method == "expect" => {
                self.may_be_future(&call.receiver)
            }
            Expr::MethodCall(call) => !is_inferred(&call.method),
            Expr::Try(inner) => self.may_be_future(&inner.expr),
            Expr::Paren(inner) => self.may_be_future(&inner.expr),
            Expr::Group(inner) => self.may_be_future(&inner.expr),
            // A reference would be moved, where the call alone only borrows it again.
            Expr::Path(path) => !self.arguments.iter().any(|argument| {
                path.path.is_ident(&argument.ident)
                    && matches!(unwrapped(&argument.ty), Type::Reference(_))
            }),
            Expr::Block(block) => {
                !matches!(block.block.stmts.last(), Some(syn::Stmt::Expr(Expr::Closure(_), None)))
            }
            Expr::Async(_) | Expr::Field(_) | Expr::If(_) | Expr::Macro(_) | Expr::Match(_) => true,
            _ => false,
        }
    }

    /// For `futures.collect()` into this type. A `JoinSet` spawns them.
    fn carry_collected(&self, collection: &impl ToTokens, call: &mut ExprMethodCall) {
        let is_set = syn::parse2(collection.to_token_stream())
            .is_ok_and(|ty| arguments_of(&ty, "JoinSet").is_some());
        if is_set && call.method == "collect" {
            let (glue, futures, future) = (self.glue, &call.receiver, local("future"));
            *call.receiver = parse_quote!(::core::iter::Iterator::map(#futures, |#future| #glue::Spawned(#future).carried()));
        }
    }

    /// For the inside of a macro, such as `join!` or `select!`.
    fn carry_in_tokens(&self, tokens: TokenStream) -> TokenStream {
        let mut previous = None;
        let carry = |token| {
            let function = previous.take();
            match token {
                TokenTree::Ident(name) => previous.insert(name).clone().into(),
                TokenTree::Group(group) => {
                    let mut inside = self.carry_in_tokens(group.stream());
                    if let Some(function) = function
                        && group.delimiter() == Delimiter::Parenthesis
                        && SPAWNS.iter().any(|(name, _)| function == name)
                        && let Ok(mut arguments) =
                            Arguments::parse_terminated.parse2(inside.clone())
                    {
                        self.carry(&function, &mut arguments);
                        inside = arguments.into_token_stream();
                    }
                    let mut carried = Group::new(group.delimiter(), inside);
                    carried.set_span(group.span());
                    TokenTree::Group(carried)
                }
                other => other,
            }
        };
        tokens.into_iter().map(carry).collect()
    }
}

fn has_spawn(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => SPAWNS.iter().any(|(name, _)| ident == name),
        TokenTree::Group(group) => has_spawn(group.stream()),
        TokenTree::Literal(_) | TokenTree::Punct(_) => false,
    })
}

impl VisitMut for Carrier<'_> {
    fn visit_expr_call_mut(&mut self, call: &mut ExprCall) {
        visit_mut::visit_expr_call_mut(self, call);
        if let Some(function) = function_name(&call.func) {
            self.carry(function, &mut call.args);
        }
    }

    fn visit_expr_method_call_mut(&mut self, call: &mut ExprMethodCall) {
        // As in `futures.map(tokio::spawn)`.
        if let Some(spawn @ Expr::Path(_)) = call.args.first_mut()
            && ["tokio :: spawn", "task :: spawn"]
                .iter()
                .any(|it| quote!(#spawn).to_string().ends_with(it))
        {
            let future = local("future");
            *spawn = parse_quote!(|#future| #spawn(#future));
        }
        visit_mut::visit_expr_method_call_mut(self, call);
        match call.turbofish.clone() {
            Some(types) => self.carry_collected(&types.args, call),
            None => self.carry(&call.method, &mut call.args),
        }
    }

    fn visit_local_mut(&mut self, binding: &mut Local) {
        visit_mut::visit_local_mut(self, binding);
        if let (Pat::Type(typed), Some(init)) = (&binding.pat, &mut binding.init)
            && let Expr::MethodCall(call) = &mut *init.expr
            && call.turbofish.is_none()
        {
            self.carry_collected(&typed.ty, call);
        }
    }

    /// A nested function is no part of the body.
    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        if has_spawn(call.tokens.clone()) && !call.path.is_ident("stringify") {
            call.tokens = self.carry_in_tokens(std::mem::take(&mut call.tokens));
        }
    }
}
