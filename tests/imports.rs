//! The rules of `ARCHITECTURE.md` on which module may use which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// A module's path within its crate.
type Module = Vec<String>;
type Imports = BTreeMap<Module, BTreeSet<Module>>;

const CRATES: [&str; 7] = [
    "cache-core",
    "cache-macros",
    "cache-mysql",
    "cache-policy",
    "cache-postgres",
    "cache-redis",
    "cache-sql",
];

/// Each room of `cache-core`, with the rooms that it may use. Any may use the loose files.
const ROOMS: [(&str, &str); 23] = [
    ("backend", "key"),
    ("codec", "backend key"),
    ("key", ""),
    ("deps", "backend key"),
    ("follow", "deps key"),
    ("hooks", "codec deps key"),
    ("limits", "key"),
    ("local", "deps key"),
    ("reload", "key"),
    ("remote", "backend codec deps key"),
    ("suspects", "deps hooks key"),
    ("invalidate", "backend deps key remote"),
    ("process", "deps invalidate key remote"),
    ("context", "deps invalidate process"),
    (
        "engine",
        "backend deps follow hooks invalidate key limits local process reload remote suspects",
    ),
    ("records", "backend codec deps engine follow hooks invalidate key remote"),
    ("load", "backend context deps engine hooks invalidate key limits local records remote"),
    (
        "read",
        "backend context deps engine hooks invalidate key limits load local process records reload remote",
    ),
    ("inspect", "backend codec deps engine follow hooks key local records remote"),
    (
        "audit",
        "backend context deps engine follow hooks inspect invalidate key limits read records suspects",
    ),
    (
        "drive",
        "audit context deps engine hooks invalidate key limits load process read records reload",
    ),
    ("registry", "context drive engine hooks key process read"),
    (
        "api",
        "backend codec context deps drive engine follow hooks inspect invalidate key local process read records registry remote",
    ),
];

/// Each file's code, without comments and tests.
fn read_modules(folder: &Path, parent: &Module, modules: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let module = match name.as_str() {
            "tests" | "flight_tests" | "fixture" | "schedules" | "lua" | "sql" => continue,
            "lib" | "mod" => parent.clone(),
            _ => [&parent[..], &[name]].concat(),
        };
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else {
            let text = fs::read_to_string(path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            modules.insert(module, lines.filter(|it| !it.trim().starts_with("//")).collect());
        }
    }
}

/// The paths in `code` that start with `crate` or `super`, with lists in braces spelt out.
fn paths_in(code: &str) -> Vec<String> {
    let is_outside_path = |c: char| !c.is_alphanumeric() && !"_:".contains(c);
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    let starts =
        starts.filter(|(at, _)| !code[..*at].ends_with("::") && !code[..*at].ends_with("(in "));
    let spell_out = |(at, _): (usize, &str)| {
        let (path, rest) = code[at..].split_at(code[at..].find(is_outside_path).unwrap());
        let list = rest.strip_prefix('{').and_then(|list| list.split('}').next());
        list.unwrap_or_default().split(',').map(move |item| format!("{path}{}", item.trim()))
    };
    starts.flat_map(spell_out).collect()
}

/// For each file, the files that it names. A module counts as naming its children.
fn imports_of(name: &str) -> Imports {
    let mut modules = BTreeMap::new();
    let source: PathBuf = [env!("CARGO_MANIFEST_DIR"), name, "src"].iter().collect();
    read_modules(&source, &Module::new(), &mut modules);
    let resolve = |from: &Module, path: &str| {
        let mut module = from.clone();
        for segment in path.split("::") {
            match segment {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                _ => module.push(segment.to_owned()),
            }
        }
        while !modules.contains_key(&module) {
            module.pop();
        }
        module
    };
    let named_by = |module: &Module| {
        let named = paths_in(&modules[module]).into_iter().map(|path| resolve(module, &path));
        let children = modules.keys().filter(|other| other.starts_with(module)).cloned();
        named.chain(children).filter(|other| other != module).collect()
    };
    modules.keys().map(|module| (module.clone(), named_by(module))).collect()
}

/// The same imports, with each top folder as one module.
fn between_folders(imports: &Imports) -> Imports {
    let folder = |module: &Module| module.iter().take(1).cloned().collect::<Module>();
    let mut folders = Imports::new();
    for (module, named) in imports {
        let others = named.iter().map(folder).filter(|other| *other != folder(module));
        folders.entry(folder(module)).or_default().extend(others);
    }
    folders
}

/// Takes away modules that import nothing or that nothing imports, until only cycles are left.
fn cycles_in(mut imports: Imports) -> Vec<String> {
    loop {
        let before = imports.clone();
        imports.retain(|module, named| {
            named.iter().any(|other| before.contains_key(other))
                && before.values().any(|named| named.contains(module))
        });
        if imports.len() == before.len() {
            return imports.keys().map(|module| module.join("::")).collect();
        }
    }
}

#[test]
fn no_module_is_in_an_import_cycle() {
    for name in CRATES {
        let imports = imports_of(name);
        assert_eq!(cycles_in(between_folders(&imports)), [""; 0], "among the folders of {name}");
        assert_eq!(cycles_in(imports), [""; 0], "among the files of {name}");
    }
}

#[test]
fn each_room_uses_only_the_rooms_that_it_may() {
    let folders = between_folders(&imports_of("cache-core"));
    let is_room = |name: &&str| ROOMS.iter().any(|(room, _)| room == name) || *name == "glue";
    let mut forbidden = Vec::new();
    for (room, allowed) in ROOMS {
        let used = folders[&vec![room.to_owned()]].iter().flatten().map(String::as_str);
        let others = used.filter(is_room).filter(|it| !allowed.split(' ').any(|name| name == *it));
        forbidden.extend(others.map(|other| format!("{room} uses {other}")));
    }
    assert_eq!(forbidden, [""; 0]);
}
