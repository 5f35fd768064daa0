//! Makes the body a closure that owns its arguments, so that it can run after the call.
//!
//! ```text
//! let (owned_self, name) = (copy(self), copy(name));
//! move |recheck| async move {
//!     let (seawall_self_, name) = (owned_self.get(), name.get());
//!     recheck.report(whether `key` and `tags` come out as they did for the caller).await;
//!     …the body, with `self` renamed…
//! }
//! ```

use proc_macro2::{Group, Literal, Spacing, Span, TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, ExprPath, Ident, Item, LitStr, Macro, Result};

use super::context::Context;
use super::hooks;
use super::key::{KeyPlan, naming};
use crate::function::{Argument, Function};
use crate::syntax::{as_borrow, borrows, local, option_of};

const RENAMED_SELF: &str = "seawall_self_";

pub struct Copies {
    /// Statements that copy the arguments.
    pub outside: TokenStream,
    /// Statements that give the copies the arguments' names and types.
    pub inside: TokenStream,
    /// Statements that bind those names as the signature did.
    pub rebindings: TokenStream,
    /// The engine's method that takes the closure.
    pub method: Ident,
}

/// `repeats` is set where the body may run more than once.
pub fn copy_arguments(
    function: &mut Function,
    repeats: bool,
    glue: &TokenStream,
) -> Result<Copies> {
    let [mut outside, mut inside, mut rebindings] = [(); 3].map(|()| TokenStream::new());
    for (position, argument) in function.arguments.iter().enumerate() {
        let owned = local(&format!("owned_{position}"));
        let (copy, restore) = copy(argument, &owned, repeats, glue)?;
        let cfgs = argument.cfgs();
        outside.extend(quote!(#cfgs #[allow(clippy::used_underscore_binding)] let #owned = #copy;));
        let ident = &argument.ident;
        inside.extend(match argument.is_self() {
            true => {
                let renamed = renamed(ident);
                quote!(#[allow(unused_mut, unused_variables)] let mut #renamed = #restore;)
            }
            false => {
                rebindings.extend(argument.rebind());
                quote!(#cfgs #[allow(clippy::no_effect_underscore_binding)] let #ident = #restore;)
            }
        });
    }
    if let Some(syn::FnArg::Receiver(receiver)) = function.item.sig.inputs.first_mut() {
        receiver.mutability = None;
        function.body.iter_mut().for_each(|statement| RenameSelf.visit_stmt_mut(statement));
    }
    let method = format_ident!("{}", if repeats { "run_or_keep_warm" } else { "run_or_reload" });
    Ok(Copies { outside, inside, rebindings, method })
}

/// The statement that evaluates `key` and `tags` again, on the copies. A key that is made of the
/// arguments can't differ.
pub fn recheck(context: &Context<'_>, key: &KeyPlan<'_>) -> Result<TokenStream> {
    let (recheck, is_same) = (local("recheck"), local("is_same"));
    let mut checks = Vec::new();
    if context.options.has("key") {
        let (views, key) = (key.views(context), key.value(context));
        checks.push(quote!({ #views #recheck.has_key(#key) }));
    }
    if context.options.has("tags") {
        let tags = hooks::tags(context)?;
        checks.push(quote!(#recheck.has_tags(&#tags)));
    }
    let checks = checks.into_iter().map(rename_in_tokens);
    Ok(quote! {
        #[allow(clippy::used_underscore_binding)]
        let #is_same = !#recheck.is_needed() || (true #(&& #checks)*);
        #recheck.report(#is_same).await;
    })
}

/// The expressions that copy an argument into `owned`, and that get it back.
fn copy(
    argument: &Argument,
    owned: &Ident,
    repeats: bool,
    glue: &TokenStream,
) -> Result<(TokenStream, TokenStream)> {
    let (ident, ty) = (&argument.ident, &argument.ty);
    let can_copy =
        |ty| as_borrow(ty).is_some_and(|it| it.mutability.is_none() && !borrows(&it.elem));
    Ok(if can_copy(ty) {
        let copy = match argument.is_self() {
            true => quote!(#glue::copy_receiver(#ident)),
            false => naming(argument, glue, "copy_argument", ident),
        };
        (copy, quote!(#owned.get()))
    } else if option_of(ty).is_some_and(can_copy) {
        let inner = Ident::new("inner", Span::mixed_site().located_at(ident.span()));
        let copy = naming(argument, glue, "copy_argument", &inner);
        (quote!(#ident.map(|#inner| #copy)), quote!(#owned.as_ref().map(#glue::Copied::get)))
    } else if borrows(ty) {
        let name = argument.names.first().unwrap_or(ident);
        let message = format!(
            "the argument `{name}` can't be copied for a background reload; take it owned, as `&T` \
             or as `Option<&T>`, or use the strategy `mutex`"
        );
        return Err(Error::new(name.span(), message));
    } else if repeats {
        (naming(argument, glue, "repeat_argument", ident), quote!(#owned.into_inner()))
    } else {
        (quote!(#ident), quote!(#owned))
    })
}

struct RenameSelf;

fn renamed(original: &Ident) -> Ident {
    Ident::new(RENAMED_SELF, original.span())
}

impl VisitMut for RenameSelf {
    fn visit_expr_path_mut(&mut self, expr: &mut ExprPath) {
        if expr.qself.is_none() && expr.path.is_ident("self") {
            expr.path.segments[0].ident = renamed(&expr.path.segments[0].ident);
        }
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        // Other nested items have a `self` of their own.
        if let Item::Macro(_) = item {
            visit_mut::visit_item_mut(self, item);
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        call.tokens = rename_in_tokens(std::mem::take(&mut call.tokens));
    }
}

fn rename_in_tokens(tokens: TokenStream) -> TokenStream {
    let tokens: Vec<_> = tokens.into_iter().collect();
    // `self::` starts a path, and `self =` names a field of a tracing span.
    let is_no_value = |next: Option<&TokenTree>| {
        matches!(next, Some(TokenTree::Punct(punct))
            if matches!((punct.as_char(), punct.spacing()), (':', Spacing::Joint) | ('=', Spacing::Alone)))
    };
    let rename = |(index, token): (usize, &TokenTree)| match token {
        TokenTree::Ident(ident) if ident == "self" && !is_no_value(tokens.get(index + 1)) => {
            renamed(ident).into()
        }
        TokenTree::Group(group) => {
            let mut renamed = Group::new(group.delimiter(), rename_in_tokens(group.stream()));
            renamed.set_span(group.span());
            renamed.into()
        }
        TokenTree::Literal(literal) => rename_in_format(literal).unwrap_or_else(|| token.clone()),
        other => other.clone(),
    };
    tokens.iter().enumerate().map(rename).collect()
}

fn rename_in_format(literal: &Literal) -> Option<TokenTree> {
    let text = syn::parse2::<LitStr>(quote!(#literal)).ok()?.value();
    let rename = |part: &str| {
        let part = part.replace("{self}", &format!("{{{RENAMED_SELF}}}"));
        part.replace("{self:", &format!("{{{RENAMED_SELF}:"))
    };
    let changed = text.split("{{").map(rename).collect::<Vec<_>>().join("{{");
    (changed != text).then(|| LitStr::new(&changed, literal.span()).token().into())
}
