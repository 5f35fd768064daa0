//! This program, built again with the feature `moka` so that it can serve as a worker.
//!
//! Cargo unifies features within a build, so that one gets a workspace of its own. It shares this
//! program's target folder and its versions, so the dependencies are compiled once.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::Result;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone)]
pub struct Build {
    pub title: String,
    pub program: PathBuf,
}

pub struct Builds {
    pub current: Build,
    pub moka: Option<Build>,
}

impl Builds {
    pub fn make(moka: bool) -> Result<Self> {
        let with_moka = || -> Result<Build> {
            let program = compile("benches-moka", "seawall/moka")?;
            Ok(Build { title: "Seawall with `moka`".into(), program })
        };
        Ok(Self {
            moka: moka.then(with_moka).transpose()?,
            current: Build { title: "Seawall".into(), program: std::env::current_exe()? },
        })
    }

    /// A build for each local tier that was asked for.
    pub fn tiers(&self) -> impl Iterator<Item = &Build> {
        [&self.current].into_iter().chain(&self.moka)
    }
}

fn compile(name: &str, features: &str) -> Result<PathBuf> {
    let this_program = std::env::current_exe()?;
    let target = this_program.ancestors().nth(2).ok_or("this program is in no target folder")?;
    let folder = target.join("workers").join(name);
    std::fs::create_dir_all(&folder)?;
    std::fs::write(folder.join("Cargo.toml"), manifest(name)?)?;
    std::fs::copy(Path::new(PACKAGE).join("../Cargo.lock"), folder.join("Cargo.lock"))?;

    eprintln!("Building {name}");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--quiet", "--features", features]);
    output(cargo.env("CARGO_TARGET_DIR", target).current_dir(folder))?;
    Ok(target.join("release").join(name))
}

/// This package's sources and dependencies, under another name.
fn manifest(name: &str) -> Result<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(PACKAGE);
    let metadata: Value = serde_json::from_str(&output(&mut cargo)?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|it| it["name"] == "benches").ok_or("no package `benches`")?;

    let mut manifest = format!(
        "[workspace]\n[package]\nname = '{name}'\nedition = {}\n\
         [[bin]]\nname = '{name}'\npath = {:?}\n[dependencies]\n",
        package["edition"],
        Path::new(PACKAGE).join("src/main.rs"),
    );
    let dependencies = package["dependencies"].as_array().into_iter().flatten();
    for dependency in dependencies.filter(|it| it["optional"] != true) {
        let source = match &dependency["path"] {
            Value::Null => format!("version = {}", dependency["req"]),
            path => format!("path = {path}"),
        };
        manifest += &format!(
            "{} = {{ {source}, features = {}, default-features = {} }}\n",
            dependency["name"], dependency["features"], dependency["uses_default_features"],
        );
    }
    Ok(manifest)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{} failed", command.get_program().display()).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
