//! Writes each recipe's snippet to a file that is named after its heading, for the tests to include.

use std::path::PathBuf;

const PAGE: &str = "../../docs/recipes.md";

fn main() {
    println!("cargo::rerun-if-changed={PAGE}");
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
    let page = std::fs::read_to_string(PAGE).unwrap();
    for recipe in page.split("\n## ").skip(1) {
        let heading = recipe.lines().next().unwrap();
        let (_, rest) = recipe.split_once("```rust").expect("each recipe has a snippet");
        let (snippet, _) = rest.split_once("```").unwrap();
        std::fs::write(folder.join(format!("{heading}.rs")), snippet).unwrap();
    }
}
