//! The other functions around the annotated one. An attribute is given only its own, so this reads the
//! source file. That fails inside a macro or a doc test, and whoever asks must do without it then.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{
    Attribute, Block, Ident, ImplItemFn, Item, ItemFn, ItemImpl, ItemMod, Meta, Signature,
    TraitItemFn, Type,
};

/// Takes the place of the function's name, to find it again in the parsed file.
const MARK: &str = "seawall_annotated_function";

/// Where a function stands.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    /// Numbers the module or the block.
    container: usize,
    /// The names of the functions and types around it, within its module.
    pub outer: Vec<String>,
    /// Its `impl`'s type, and the trait if there is one.
    pub implementor: Option<(String, Option<String>)>,
    pub is_in_block: bool,
}

/// A function that has `#[cached]`.
pub struct Cached {
    pub place: Place,
    pub options: TokenStream,
    /// Its signature, with an empty body.
    pub item: TokenStream,
}

#[derive(Default)]
pub struct Surroundings {
    pub own: Place,
    /// Those in the same module or block, in whichever `impl`.
    pub cached: Vec<Cached>,
    /// The types that are defined there.
    pub types: Vec<String>,
}

impl Surroundings {
    pub fn of(function: &Ident) -> Option<Self> {
        let (span, name) = (function.span().unwrap(), function.to_string());
        let source = std::fs::read_to_string(span.local_file()?).ok()?;
        let before: usize =
            source.split_inclusive('\n').take(span.line().checked_sub(1)?).map(str::len).sum();
        let (column, _) = source[before..].char_indices().nth(span.column().checked_sub(1)?)?;
        let (before, after) = source.split_at(before + column);
        let file = syn::parse_file(&[before, MARK, after.strip_prefix(&name)?].concat()).ok()?;

        let mut reader = Reader::default();
        reader.visit_file(&file);
        let own = reader.own?;
        reader.cached.retain(|it| it.place.container == own.container);
        let types = reader.types.into_iter().filter(|(container, _)| *container == own.container);
        Some(Self { types: types.map(|(_, name)| name).collect(), own, cached: reader.cached })
    }
}

#[derive(Default)]
struct Reader {
    place: Place,
    containers: usize,
    own: Option<Place>,
    cached: Vec<Cached>,
    types: Vec<(usize, String)>,
}

impl Reader {
    fn inside(&mut self, place: Place, visit: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.place, place);
        visit(self);
        self.place = outer;
    }

    fn new_container(&mut self) -> usize {
        self.containers += 1;
        self.containers
    }

    fn read_function(&mut self, attrs: &[Attribute], signature: &Signature, body: Option<&Block>) {
        if signature.ident == MARK {
            self.own = Some(self.place.clone());
        }
        for attr in attrs {
            if let Meta::List(list) = &attr.meta
                && list.path.segments.last().is_some_and(|last| last.ident == "cached")
            {
                let (place, options) = (self.place.clone(), list.tokens.clone());
                self.cached.push(Cached { place, options, item: quote::quote!(#signature {}) });
            }
        }
        let mut outer = self.place.outer.clone();
        outer.extend(self.place.implementor.iter().map(|(ty, _)| ty.clone()));
        outer.push(signature.ident.to_string());
        if let Some(body) = body {
            self.inside(Place { outer, ..Place::default() }, |reader| reader.visit_block(body));
        }
    }
}

fn last_name(ty: &Type) -> String {
    match ty {
        Type::Path(path) if let Some(last) = path.path.segments.last() => {
            last.to_token_stream().to_string()
        }
        other => other.to_token_stream().to_string(),
    }
}

impl Visit<'_> for Reader {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Struct(it) => self.types.push((self.place.container, it.ident.to_string())),
            Item::Enum(it) => self.types.push((self.place.container, it.ident.to_string())),
            Item::Trait(it) => {
                let implementor = Some((it.ident.to_string(), Some(it.ident.to_string())));
                let place = Place { implementor, ..self.place.clone() };
                self.inside(place, |reader| visit::visit_item_trait(reader, it));
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        let place = Place { container: self.new_container(), ..Place::default() };
        self.inside(place, |reader| visit::visit_item_mod(reader, module));
    }

    fn visit_block(&mut self, block: &Block) {
        let (container, outer) = (self.new_container(), self.place.outer.clone());
        let place = Place { container, outer, implementor: None, is_in_block: true };
        self.inside(place, |reader| visit::visit_block(reader, block));
    }

    fn visit_item_impl(&mut self, block: &ItemImpl) {
        let of_trait = block.trait_.as_ref().map(|it| it.0.to_token_stream().to_string());
        let place = Place {
            implementor: Some((last_name(&block.self_ty), of_trait)),
            ..self.place.clone()
        };
        self.inside(place, |reader| visit::visit_item_impl(reader, block));
    }

    fn visit_item_fn(&mut self, function: &ItemFn) {
        self.read_function(&function.attrs, &function.sig, Some(&function.block));
    }

    fn visit_impl_item_fn(&mut self, function: &ImplItemFn) {
        self.read_function(&function.attrs, &function.sig, Some(&function.block));
    }

    fn visit_trait_item_fn(&mut self, function: &TraitItemFn) {
        self.read_function(&function.attrs, &function.sig, function.default.as_ref());
    }
}
