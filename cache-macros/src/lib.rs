//! The attributes of [Seawall](https://docs.rs/seawall). Depend on `seawall`, not on this crate.
//!
//! Each attribute parses, validates and expands. The code that it writes only calls the engine.

mod batch;
mod cached;
mod duration;
mod function;
mod invalidates;
mod options;
mod quoted;
mod size;
mod syntax;

use proc_macro::TokenStream;
use proc_macro2::{TokenStream as Tokens, TokenTree};
use quote::{ToTokens, quote};

use crate::function::Function;

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn cached(options: TokenStream, item: TokenStream) -> TokenStream {
    run("cached", cached::expand, options.into(), item.into()).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn cached_batch(options: TokenStream, item: TokenStream) -> TokenStream {
    run("cached_batch", batch::expand, options.into(), item.into()).into()
}

#[allow(missing_docs)]
#[proc_macro_attribute]
pub fn invalidates(options: TokenStream, item: TokenStream) -> TokenStream {
    run("invalidates", invalidates::expand, options.into(), item.into()).into()
}

type Expand = fn(Tokens, Function) -> syn::Result<Tokens>;

fn run(attribute: &'static str, expand: Expand, options: Tokens, item: Tokens) -> Tokens {
    let function = Function::parse(attribute, options.clone(), item.clone());
    let error = match function.and_then(|function| expand(options.clone(), function)) {
        Ok(expansion) => return expansion,
        Err(error) => error.into_compile_error(),
    };
    // The item stays, and a handle gets the error as its type, so that their uses add no errors.
    let tokens: Vec<_> = options.into_iter().collect();
    let handle = tokens.array_windows().find_map(|window| match window {
        [TokenTree::Ident(option), _, TokenTree::Ident(name)] if option == "handle" => Some(name),
        _ => None,
    });
    match (handle, syn::parse2::<syn::ImplItemFn>(item.clone())) {
        (Some(handle), Ok(function)) => {
            let visibility = function.vis.to_token_stream();
            quote!(#item #visibility fn #handle() -> [(); #error] { loop {} })
        }
        _ => quote!(#item #error),
    }
}
