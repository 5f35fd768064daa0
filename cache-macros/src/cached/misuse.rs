//! Options that can't work where they stand, and that the compiler would explain badly.

use syn::visit::{self, Visit};
use syn::{Error, Expr, ExprCall, ExprPath, Ident, ItemImpl, PatIdent, Result};

use crate::function::Function;
use crate::options::Options;
use crate::syntax::has_impl_trait;

/// The options that are evaluated for each call.
const OVER_ARGUMENTS: [&str; 9] =
    ["cache", "key", "tags", "valid_if", "fallback", "handle", "strategy", "name", "crate"];

pub fn reject(options: &Options, function: &Function) -> Result<()> {
    if has_impl_trait(function.value_part()) {
        let message = "a cached value's type must be named; replace the `impl Trait`";
        return Err(Error::new_spanned(function.value_part(), message));
    }
    let is_closure = |option| matches!(options.expr(option), Some(Expr::Closure(_)));
    let message = "`valid_if` takes an expression over the arguments, as in `valid_if = id > 0`";
    options.reject("valid_if", is_closure("valid_if"), message)?;
    let message = "`tags` are known before the load, as in `tags = [format!(\"user:{id}\")]`; for a tag \
                   that the value decides, call `seawall::depends_on(tag).await` in the body";
    options.reject("tags", is_closure("tags"), message)?;
    let message = "`key` takes an expression over the arguments, as in `key = user.id`";
    options.reject("key", is_closure("key"), message)?;
    crate::quoted::reject(options, function)?;
    reject_arguments_in_policy(options, function)
}

/// A function has one cache, which is made once and can't see any call's arguments.
fn reject_arguments_in_policy(options: &Options, function: &Function) -> Result<()> {
    let mut names = Names::default();
    for option in options.names().filter(|name| !OVER_ARGUMENTS.iter().any(|it| name == it)) {
        let option = option.to_string();
        let parts = options.parts(&option);
        options.expr(&option).into_iter().chain(&parts).for_each(|expr| names.visit_expr(expr));
        let is_argument = |name: &&Ident| {
            !names.bound.contains(name)
                && function.arguments.iter().any(|it| it.names.contains(name))
        };
        if let Some(name) = names.used.iter().find(is_argument) {
            let by_value =
                if option == "ttl" { ", or let the value decide with `ttl_from`" } else { "" };
            let message = format!(
                "`{option}` is set once for all calls, so it can't use `{name}`; give it to \
                 `Cache::local()` or `Cache::builder(name)`, and name that cache with `cache = …`, as \
                 in `#[cached(cache = self.users)]`{by_value}"
            );
            return Err(Error::new(name.span(), message));
        }
        names = Names::default();
    }
    Ok(())
}

/// The variables that an expression uses, and those that it binds.
#[derive(Default)]
struct Names {
    used: Vec<Ident>,
    bound: Vec<Ident>,
}

impl Visit<'_> for Names {
    fn visit_expr_path(&mut self, path: &ExprPath) {
        self.used.extend(path.path.get_ident().cloned());
    }

    fn visit_expr_call(&mut self, call: &ExprCall) {
        match *call.func {
            Expr::Path(_) => call.args.iter().for_each(|argument| self.visit_expr(argument)),
            _ => visit::visit_expr_call(self, call),
        }
    }

    fn visit_pat_ident(&mut self, binding: &PatIdent) {
        self.bound.push(binding.ident.clone());
    }

    fn visit_item(&mut self, _: &syn::Item) {}
}

/// Whether the attribute stands directly in `impl Trait for Type`. An attribute is given only its
/// function, so this reads the source before it. Where that fails, the compiler reports the handle.
pub fn is_in_trait_impl() -> bool {
    let attribute = proc_macro::Span::call_site();
    let source = attribute.local_file().and_then(|path| std::fs::read_to_string(path).ok());
    let mut lines: Vec<_> =
        source.iter().flat_map(|it| it.lines()).take(attribute.line()).collect();
    let own_line: String = lines
        .pop()
        .into_iter()
        .flat_map(str::chars)
        .take(attribute.column().saturating_sub(1))
        .collect();
    let before = format!("{}\n{own_line}", lines.join("\n"));
    // Unlike the `impl` in a type, that of a block doesn't follow punctuation on its line.
    let starts_block = |&start: &usize| {
        let previous = before[..start].trim_end_matches([' ', '\t']).chars().next_back();
        previous.is_none_or(|it| "\n{};]".contains(it))
            && before[start + 4..].starts_with([' ', '<'])
    };
    let Some(start) = before.rmatch_indices("impl").map(|(start, _)| start).find(starts_block)
    else {
        return false;
    };
    // This parses only if that `impl` is still open, and nothing inside it is.
    let closed = format!("{}\nfn f() {{}} }}", &before[start..]);
    let mut header = closed.split('{').next().unwrap_or_default().split_whitespace();
    header.any(|word| word == "for")
        && syn::parse_str::<ItemImpl>(&closed).is_ok_and(|it| it.trait_.is_some())
}
