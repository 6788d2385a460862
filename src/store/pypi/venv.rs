//! The tool that a program from PyPI makes: a virtual environment, whose files are hard links into unpacked wheels.
//!
//! No code of a package is run, and neither uv nor the network is needed.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;
use rustix::fs::FileType;

use super::{bytecode, index::Indexes, scripts, settings::Settings};
use crate::{
    Error, Result, bail,
    host::{fs, manifest, parallel},
    profile::{PYTHON_PACKAGE, PypiEnvironment, WheelPin, pypi_project},
    store::{Archive, Builder, Digest, Mirror, Provided, Recipe, Unpack, conda::Prefix, recipe::tool_name},
};

pub struct Venv {
    name: String,
    /// As in the profile, with any extras.
    package: String,
    pins: PypiEnvironment,
    python: Arc<Prefix>,
}

/// What a file of the environment is made from.
enum Content {
    Linked(PathBuf),
    /// A file from a wheel's folder of scripts.
    Script(PathBuf),
    /// The text of a program.
    Launcher(String),
}

/// Files, by their paths in the environment.
type Files = BTreeMap<PathBuf, Content>;

impl Venv {
    pub fn new(package: &str, pins: &PypiEnvironment) -> Self {
        let python = Arc::new(Prefix::new(&pins.python));
        let hashes = pins.packages.values().map(|pin| &pin.sha256).collect_vec();
        let name = tool_name(&pypi_project(package), &("pypi", package, python.name(), hashes));
        Self { name, package: package.into(), pins: pins.clone(), python }
    }

    /// Such as `python3.13`.
    fn python_name(&self) -> String {
        format!("python{}", self.pins.python.python_minor().unwrap_or_default())
    }

    /// Where each file of an unpacked wheel goes. `python` is the environment's interpreter.
    fn files_of(&self, project: &str, wheel: &Path, python: &str) -> Result<Files> {
        let site_packages = Path::new("lib").join(self.python_name()).join("site-packages");
        let mut files = Files::new();
        for source in walk(wheel)? {
            let path = source.strip_prefix(wheel).expect("it lies below").to_owned();
            let parts = path.iter().map(|part| part.to_str().unwrap_or_default()).collect_vec();
            // The store does not watch bytecode, so none is taken from a wheel.
            if parts == [manifest::RECORD] || parts.contains(&"__pycache__") {
                continue;
            }
            match &parts[..] {
                [data, kind, rest @ ..] if data.ends_with(".data") && !rest.is_empty() => {
                    let (dir, content) = match *kind {
                        "purelib" | "platlib" => (site_packages.clone(), Content::Linked(source)),
                        "scripts" => ("bin".into(), Content::Script(source)),
                        "headers" => {
                            (Path::new("include/site").join(self.python_name()).join(project), Content::Linked(source))
                        }
                        "data" => (PathBuf::new(), Content::Linked(source)),
                        _ => bail!("its folder {data}/{kind} is not one that a wheel may have"),
                    };
                    files.insert(dir.join(rest.join("/")), content);
                    continue;
                }
                [info, "entry_points.txt"] if info.ends_with(".dist-info") => {
                    for (name, text) in scripts::launchers(&fs::read_text(&source)?.unwrap_or_default(), python)? {
                        files.insert(Path::new("bin").join(name), Content::Launcher(text));
                    }
                }
                _ => {}
            }
            files.insert(site_packages.join(&path), Content::Linked(source));
        }
        Ok(files)
    }
}

fn archive_of(pin: &WheelPin) -> Archive {
    Archive {
        path: pin.file.clone(),
        digest: Digest::Sha256(pin.sha256.clone()),
        size: pin.size,
        unpack: Unpack::Wheel,
    }
}

/// Every file below `dir`, in order.
fn walk(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for (path, kind) in fs::list_with_types(dir)?.into_iter().sorted_by(|one, other| one.0.cmp(&other.0)) {
        match kind {
            FileType::Directory => files.extend(walk(&path)?),
            _ => files.push(path),
        }
    }
    Ok(files)
}

impl Recipe for Venv {
    fn name(&self) -> &str {
        &self.name
    }

    fn needs(&self) -> Vec<Arc<dyn Recipe>> {
        vec![self.python.clone()]
    }

    fn archives(&self) -> Vec<Archive> {
        self.pins.packages.values().map(archive_of).collect()
    }

    fn mirror(&self, builder: &Builder) -> Result<Mirror> {
        let indexes = Indexes::new(builder, &Settings::read(&builder.env)?, &self.pins.python)?;
        Ok(Box::new(move |archive| indexes.locate(&archive.path)))
    }

    fn build(&self, builder: &Builder, staging: &Path) -> Result<Vec<Provided>> {
        let (tool, base) = (builder.store.tool(&self.name), builder.store.tool(self.python.name()).join("bin"));
        let Some(python) = tool.to_str().map(|tool| format!("{tool}/bin/python")) else {
            bail!("the store's path {tool:?} is not UTF-8");
        };
        let interpreters = ["python", "python3", &self.python_name()].map(|name| Path::new("bin").join(name));
        let files_of = |project: &str, pin: &WheelPin| {
            let wheel = builder.store.package(&archive_of(pin).digest);
            let mut files = self.files_of(project, &wheel, &python).map_err(|error| error.at(&pin.file))?;
            files.retain(|path, _| !interpreters.contains(path) && path != Path::new("pyvenv.cfg"));
            Ok::<_, Error>(files)
        };
        let project = pypi_project(&self.package);
        let own = files_of(&project, &self.pins.packages[&project])?;
        let programs = own.keys().filter(|path| path.parent() == Some(Path::new("bin"))).cloned().collect_vec();
        if programs.is_empty() {
            return Err(Error::new(format!("{} {} has no program of its own", self.package, self.pins.version)).hint(
                "tools.pypi is for programs; name the package that has one, and leave libraries to your project",
            ));
        }
        // Where two wheels have one path, the declared package wins, and otherwise the later by name.
        let mut files = Files::new();
        for (name, pin) in self.pins.packages.iter().filter(|(name, _)| **name != project) {
            files.extend(files_of(name, pin)?);
        }
        files.extend(own);
        place(&files, staging, &python)?;

        let interpreter = base.join(self.python_name());
        for path in interpreters {
            fs::symlink(&interpreter, &staging.join(path))?;
        }
        let version = &self.pins.python.packages[PYTHON_PACKAGE].version;
        let config = format!("home = {}\ninclude-system-site-packages = false\nversion = {version}\n", base.display());
        fs::write_new(&staging.join("pyvenv.cfg"), config.as_bytes(), 0o644)?;
        bytecode::compile(builder, &interpreter, staging, &tool, files.keys())?;
        Ok(vec![Provided { package: self.package.clone(), programs }])
    }
}

fn place(files: &Files, staging: &Path, python: &str) -> Result<()> {
    let dirs = files.keys().flat_map(|path| path.ancestors().skip(1)).filter(|dir| !dir.as_os_str().is_empty());
    for dir in dirs.unique().sorted() {
        fs::create_dir(&staging.join(dir), 0o755)?;
    }
    let placed = parallel::map(&Vec::from_iter(files), parallel::cores(), |(path, content)| match content {
        Content::Linked(source) => fs::hard_link(source, &staging.join(path)),
        Content::Script(source) => scripts::install(source, &staging.join(path), python),
        Content::Launcher(text) => fs::write_new(&staging.join(path), text.as_bytes(), 0o755),
    });
    placed.into_iter().collect()
}
