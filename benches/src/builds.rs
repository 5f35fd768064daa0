//! This program, built again on another Seawall so that it can serve as a worker.
//!
//! Cargo unifies features within a build, so each gets a workspace of its own. They share this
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
    pub baseline: Option<Build>,
}

impl Builds {
    pub fn make(moka: bool, baseline: Option<&str>) -> Result<Self> {
        let root = Path::new(PACKAGE).parent().unwrap();
        let with_moka = || -> Result<Build> {
            let program = compile("benches-moka", root, &["seawall/moka", "later-options"])?;
            Ok(Build { title: "Seawall with `moka`".into(), program })
        };
        let released = |commit: &str| -> Result<Build> {
            // The script keeps what it unpacks, so a name that moves, such as HEAD, would go stale.
            let mut git = Command::new("git");
            git.args(["rev-parse", "--quiet", "--verify", "--short=7", commit]).current_dir(root);
            let commit = output(&mut git).unwrap_or(commit.into());
            let folder = output(Command::new(root.join("scripts/checkout-release")).arg(&commit))?;
            let program = compile(&format!("benches-{commit}"), Path::new(&folder), &[])?;
            Ok(Build { title: format!("Seawall at {commit}"), program })
        };
        Ok(Self {
            baseline: baseline.map(released).transpose()?,
            moka: moka.then(with_moka).transpose()?,
            current: Build { title: "Seawall".into(), program: std::env::current_exe()? },
        })
    }

    /// Today's code, with each local tier that was asked for.
    pub fn tiers(&self) -> impl Iterator<Item = &Build> {
        [&self.current].into_iter().chain(&self.moka)
    }

    pub fn all(&self) -> impl Iterator<Item = &Build> {
        self.tiers().chain(&self.baseline)
    }
}

fn compile(name: &str, seawall: &Path, features: &[&str]) -> Result<PathBuf> {
    let this_program = std::env::current_exe()?;
    let target = this_program.ancestors().nth(2).ok_or("this program is in no target folder")?;
    let folder = target.join("workers").join(name);
    std::fs::create_dir_all(&folder)?;
    std::fs::write(folder.join("Cargo.toml"), manifest(name, seawall)?)?;
    std::fs::copy(Path::new(PACKAGE).join("../Cargo.lock"), folder.join("Cargo.lock"))?;

    eprintln!("Building {name}");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--quiet", "--features", &features.join(",")]);
    output(cargo.env("CARGO_TARGET_DIR", target).current_dir(folder))?;
    Ok(target.join("release").join(name))
}

/// This package's sources and dependencies, with Seawall taken from the given folder.
fn manifest(name: &str, seawall: &Path) -> Result<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(PACKAGE);
    let metadata: Value = serde_json::from_str(&output(&mut cargo)?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|it| it["name"] == "benches").ok_or("no package `benches`")?;

    let mut manifest = format!(
        "[workspace]\n[package]\nname = '{name}'\nedition = {}\n\
         [[bin]]\nname = '{name}'\npath = {:?}\n[features]\nlater-options = []\n[dependencies]\n",
        package["edition"],
        Path::new(PACKAGE).join("src/main.rs"),
    );
    for dependency in package["dependencies"].as_array().into_iter().flatten() {
        let source = match &dependency["path"] {
            _ if dependency["name"] == "seawall" => format!("path = {seawall:?}"),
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
