//! A function under `#[async_trait]`, which expands first and leaves
//! `fn … -> Pin<Box<dyn Future<Output = R> + Send>> { Box::pin(async move { body }) }`.

use quote::format_ident;
use syn::{
    Block, Expr, GenericArgument, Ident, ImplItemFn, Local, Pat, PatIdent, PathArguments,
    ReturnType, Stmt, Type, TypeParamBound, TypeTraitObject, parse_quote,
};

use crate::argument::{Argument, is_marked_unused};
use crate::syntax::{arguments_of, mentions};

fn boxed_future(output: &ReturnType) -> Option<&TypeTraitObject> {
    let ReturnType::Type(_, pinned) = output else { return None };
    let boxed = *arguments_of(pinned, "Pin")?.first()?;
    let Type::TraitObject(future) = *arguments_of(boxed, "Box")?.first()? else { return None };
    Some(future)
}

/// The return type and the body as they were written.
pub fn inner_parts(item: &ImplItemFn) -> Option<(Type, Block)> {
    let [Stmt::Expr(Expr::Call(call), None)] = &item.block.stmts[..] else { return None };
    let Expr::Async(block) = call.args.first()? else { return None };
    let TypeParamBound::Trait(future) = boxed_future(&item.sig.output)?.bounds.first()? else {
        return None;
    };
    let PathArguments::AngleBracketed(list) = &future.path.segments.last()?.arguments else {
        return None;
    };
    match list.args.first()? {
        GenericArgument::AssocType(output) => Some((output.ty.clone(), block.block.clone())),
        _ => None,
    }
}

/// False under `#[async_trait(?Send)]`.
pub fn is_send(output: &ReturnType) -> bool {
    let mut bounds =
        boxed_future(output).into_iter().flat_map(|future| future.bounds.iter().skip(1));
    bounds.any(|bound| mentions(bound, &format_ident!("Send")))
}

/// The body binds each argument again. One that an option uses is not unused there either.
pub fn use_rebound(body: &mut Block, arguments: &[Argument]) {
    let is_used = |name: &Ident| {
        !is_marked_unused(name) && arguments.iter().any(|it| it.used_by_options.contains(name))
    };
    for statement in std::mem::take(&mut body.stmts) {
        let used = match &statement {
            Stmt::Local(Local { pat: Pat::Ident(PatIdent { ident, .. }), attrs, .. })
                if is_used(ident) =>
            {
                Some(parse_quote!(#(#attrs)* let _ = &#ident;))
            }
            _ => None,
        };
        body.stmts.extend([statement].into_iter().chain(used));
    }
}
