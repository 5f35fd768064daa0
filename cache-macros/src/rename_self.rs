//! Gives `self` another name in a body that runs on a copy of it, since `self` can't be bound anew.

use proc_macro2::{Group, Literal, Spacing, TokenStream, TokenTree};
use quote::quote;
use syn::visit_mut::{self, VisitMut};
use syn::{ExprPath, Ident, Item, LitStr, Macro, Stmt};

const RENAMED_SELF: &str = "seawall_self_";

pub fn rename_in_body(body: &mut [Stmt]) {
    body.iter_mut().for_each(|statement| RenameSelf.visit_stmt_mut(statement));
}

struct RenameSelf;

pub fn renamed(original: &Ident) -> Ident {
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

pub fn rename_in_tokens(tokens: TokenStream) -> TokenStream {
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
