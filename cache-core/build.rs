//! Tells the crate its compiler's version. A key may hold a type's name, which another compiler may
//! spell differently.

use std::process::Command;

fn main() -> std::io::Result<()> {
    let compiler = std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let version = Command::new(compiler).arg("--version").output()?.stdout;
    println!("cargo::rustc-env=SEAWALL_COMPILER={}", String::from_utf8_lossy(&version).trim());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
