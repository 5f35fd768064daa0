//! How long a crate of 100 functions takes to build, with its dependencies already built.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::Result;
use crate::table::{heading, interleave, row};

fn source(contender: &str) -> String {
    let attribute = match contender {
        "Seawall" => "#[seawall::cached(ttl = \"1m\")]",
        "cached" => "#[cached::macros::concurrent_cached(ttl_secs = 60, max_size = 10_000)]",
        _ => "",
    };
    // Ten value types among the functions, and a caller, without which no future is compiled.
    let types = (0..10).map(|n| {
        format!("#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)] struct V{n} {{ id: u64, name: String }}\n")
    });
    let functions = (0..100).map(|n| {
        let value = format!("V{}", n % 10);
        format!("{attribute} async fn f{n}(id: u64) -> {value} {{ {value} {{ id, name: id.to_string() }} }}\n")
    });
    let calls: String = (0..100).map(|n| format!("run(f{n}({n}));")).collect();
    let main = format!(
        "fn run(future: impl Future) {{
             let mut context = std::task::Context::from_waker(std::task::Waker::noop());
             let _ = std::hint::black_box(std::pin::pin!(future).poll(&mut context));
         }}
         fn main() {{ {calls} }}"
    );
    types.chain(functions).chain([main]).collect()
}

pub fn print(rounds: u16) -> Result<()> {
    let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), tempfile::tempdir()?);
    let manifest = format!(
        "[package]\nname = 'hundred'\nedition = '2024'\n[workspace]\n[dependencies]\n\
         seawall = {{ path = {root:?} }}\ncached = {{ version = '4.2', features = ['async'] }}\n\
         serde = {{ version = '1', features = ['derive'] }}"
    );
    std::fs::write(folder.path().join("Cargo.toml"), manifest)?;
    std::fs::copy(root.join("Cargo.lock"), folder.path().join("Cargo.lock"))?;
    std::fs::create_dir(folder.path().join("src"))?;
    heading("Building 100 functions, s", &["Seawall", "`cached`", "Not annotated"]);
    for command in ["check", "build", "build --release"] {
        let mut build = |contender: &str| {
            std::fs::write(folder.path().join("src/main.rs"), source(contender)).unwrap();
            let mut cargo = Command::new(env!("CARGO"));
            cargo
                .args(command.split(' '))
                .arg("--quiet")
                .current_dir(&folder)
                .env("CARGO_INCREMENTAL", "0");
            let started = Instant::now();
            assert!(
                cargo
                    .env("CARGO_TARGET_DIR", root.join("target/hundred"))
                    .status()
                    .unwrap()
                    .success()
            );
            vec![started.elapsed().as_secs_f64()]
        };
        build("bare");
        row(
            &format!("`cargo {command}`"),
            &interleave(rounds, &["Seawall", "cached", "bare"], &mut build)[0],
        );
    }
    Ok(())
}
