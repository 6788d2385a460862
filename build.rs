//! Builds the pages in `checks/` and the profiles in `profiles/` into the binary, lists the agents,
//! and links a release statically.

#![expect(clippy::disallowed_methods, reason = "it writes only in cargo's output folder")]

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    embed_pages(&out)?;
    fs::write(out.join("profiles.rs"), format!("&{:?}", read_all("profiles", "toml")?))?;
    list_agents(&out)?;
    let says = |name, word| env::var(name).is_ok_and(|value| value.split(',').any(|each| each == word));
    let is_static = says("CARGO_CFG_TARGET_FEATURE", "crt-static");
    if says("PROFILE", "release") && says("CARGO_CFG_TARGET_ENV", "gnu") && !is_static {
        link_statically(&out)?;
    }
    Ok(())
}

/// Returns the stem and the contents of each file with this extension, sorted by stem.
fn read_all(dir: &str, extension: &str) -> io::Result<Vec<(String, String)>> {
    println!("cargo::rerun-if-changed={dir}");
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if let Some(stem) = path.file_stem()
            && path.extension() == Some(extension.as_ref())
        {
            files.push((stem.to_string_lossy().into_owned(), fs::read_to_string(&path)?));
        }
    }
    files.sort();
    Ok(files)
}

/// Writes `checks.rs`, with a `CheckId` for each page, and `settings.rs`, with a constant for each of their settings.
fn embed_pages(out: &Path) -> io::Result<()> {
    let (mut ids, mut pages, mut settings) = (String::new(), String::new(), String::new());
    for (id, source) in read_all("checks", "md")? {
        let module = id.replace(['.', '-'], "_");
        let constant = module.to_uppercase();
        ids += &format!("pub const {constant}: Self = Self({id:?});\n");
        pages += &format!("Page {{ id: CheckId::{constant}, source: {source:?} }},\n");

        let front_matter = source.lines().skip(1).take_while(|line| *line != "+++");
        let table = front_matter.skip_while(|line| *line != "[settings]").skip(1).take_while(|line| !line.is_empty());
        let mut constants = String::new();
        for line in table {
            let parts = line.split_once(" = ").and_then(|(key, rest)| Some((key, rest.rsplit_once(" # ")?)));
            let Some((key, (default, rust_type))) = parts else {
                return Err(io::Error::other(format!("checks/{id}.md: write `{line}` as `KEY = DEFAULT # RUST TYPE`")));
            };
            let value = format!("CheckSetting::new(CheckId::{constant}, {key:?}, {default:?})");
            constants += &format!("pub const {}: CheckSetting<{rust_type}> = {value};\n", key.to_uppercase());
        }
        if !constants.is_empty() {
            settings += &format!("pub mod {module} {{\nuse super::*;\n{constants}}}\n");
        }
    }
    fs::write(out.join("checks.rs"), format!("impl CheckId {{\n{ids}}}\nconst PAGES: &[Page] = &[\n{pages}];"))?;
    fs::write(out.join("settings.rs"), settings)
}

/// Writes a call of the macro `agents!`, with a variant's name and a module's for each folder in `src/agent/`.
/// Each module that needs the list defines that macro, and includes the call.
fn list_agents(out: &Path) -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/agent");
    let modules = fs::read_to_string("src/agent/mod.rs")?;
    let mut agents = Vec::new();
    for entry in fs::read_dir("src/agent")? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            let name = entry.file_name().display().to_string();
            let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
            if !is_plain {
                println!(
                    "cargo::error=src/agent/{name}: an agent's name is a lower-case letter, then letters and digits"
                );
                continue;
            }
            if !modules.contains(&format!("mod {name};")) {
                println!("cargo::error=add `mod {name};` to src/agent/mod.rs");
            }
            agents.push(format!("{}{} {name}", name[..1].to_uppercase(), &name[1..]));
        }
    }
    agents.sort();
    fs::write(out.join("agents.rs"), format!("agents!({});", agents.join(", ")))
}

/// `-H` sends the binary to hosts with any glibc, so a plain `cargo install` must give one that needs no library.
/// A package cannot turn on rustc's `crt-static`. So each shared library that rustc asks for is shadowed by a linker
/// script, which names the static one.
fn link_statically(out: &Path) -> io::Result<()> {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let has = |file: String| {
        let answer = Command::new(&linker).arg(format!("-print-file-name={file}")).output();
        answer.is_ok_and(|answer| answer.stdout.starts_with(b"/"))
    };
    for name in ["c", "m", "dl", "pthread", "rt", "util", "z"] {
        if has(format!("lib{name}.a")) {
            fs::write(out.join(format!("lib{name}.so")), format!("GROUP(-l:lib{name}.a -lgcc_eh -lgcc)"))?;
        } else if name == "c" || has(format!("lib{name}.so")) {
            println!("cargo::warning=lib{name}.a is missing, so this preflight will not run on an older glibc");
            return Ok(());
        }
    }
    fs::write(out.join("libgcc_s.so"), "GROUP(-lgcc_eh -lgcc)")?;
    // std links this function weakly, and without it must fork to start a program in another directory.
    let spawn = "-Wl,-u,posix_spawn_file_actions_addchdir_np";
    for flag in [&format!("-L{}", out.display()), "-static", "-no-pie", spawn] {
        println!("cargo::rustc-link-arg-bins={flag}");
    }
    Ok(())
}
