//! An environment: one directory of links to the programs of a closure's tools.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Builder, Provided, Store, authorities, builder::provided_by, libc, recipe::short_hash, start};
use crate::{
    Error, Result,
    host::{
        Env, fs,
        manifest::{self, Compare, Drift},
        parallel, stored,
    },
    profile::Closure,
};

/// The file in an environment that says what it needs of the store.
const CONTENTS: &str = "contents.json";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    pub store: Store,
    /// A hash of its tools' names, and so of every archive in it. It is the same on every machine.
    pub id: String,
}

/// What an environment needs of the store.
#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    /// Names in `tools`.
    pub tools: Vec<String>,
    /// Names in `downloads` and `packages`.
    pub archives: Vec<String>,
    /// The declared package that each program on PATH comes from.
    pub programs: BTreeMap<String, String>,
}

impl Environment {
    /// The script in each environment with which bash keeps its programs first on PATH.
    pub const BASH_SCRIPT: &str = "activate.sh";

    /// The environment of a closure, whether or not it has been built.
    pub fn of(store: &Store, closure: &Closure) -> Self {
        let recipes = super::recipes(closure);
        Self { store: store.clone(), id: short_hash(&Vec::from_iter(recipes.iter().map(|recipe| recipe.name()))) }
    }

    /// The environment that is in force for a user, if this store has one.
    pub fn current(store: &Store, user: &str) -> Option<Self> {
        Self::linked(store, &fs::read_link(&store.link(user))?)
    }

    /// The environment that a user's link leads to, if it says `target`.
    pub fn linked(store: &Store, target: &Path) -> Option<Self> {
        let id = target.file_name()?.to_str()?;
        (target == Store::link_target(id)).then(|| Self { store: store.clone(), id: id.into() })
    }

    /// The environment whose [`dir`](Self::dir) this is.
    pub fn at(dir: &Path) -> Option<Self> {
        let store = Store { root: dir.ancestors().nth(3)?.into() };
        let environment = Self { store, id: dir.file_name()?.to_str()?.into() };
        (dir.is_absolute() && environment.dir() == dir).then_some(environment)
    }

    pub fn dir(&self) -> PathBuf {
        self.store.dir("environments").join(&self.id)
    }

    pub fn bin(&self) -> PathBuf {
        self.dir().join("bin")
    }

    /// `None` if it has not been built.
    pub fn contents(&self) -> Result<Option<Contents>> {
        stored::read(&self.dir().join(CONTENTS), FORMAT)
    }

    /// Whether it and its tools are in the store, altered or not.
    pub fn is_present(&self) -> bool {
        let Ok(Some(contents)) = self.contents() else { return false };
        contents.tools.iter().all(|name| fs::is_visible(&self.store.tool(name)))
    }

    /// The variables with which its programs trust the machine's certificate authorities, where they need any.
    pub fn authority_variables(&self) -> Vec<(&'static str, PathBuf)> {
        authorities::variables(&self.store, fs::is_visible(&self.bin().join("node")))
    }

    /// Sets those of the [`authority_variables`](Self::authority_variables) that `env` lacks.
    pub fn lend_authorities(&self, env: &mut Env) {
        for (name, file) in self.authority_variables() {
            if env.non_empty(name).is_none() {
                env.set(name, file);
            }
        }
    }

    /// What has changed in it and in its tools since they were built.
    pub fn drift(&self, compare: Compare) -> Result<Vec<(PathBuf, Drift)>> {
        let mut drift = Vec::from_iter(self.store.altered_dirs()?.into_iter().map(|dir| (dir, Drift::Altered)));
        drift.extend(manifest::drift(&self.dir(), compare, None)?);
        if drift.is_empty() {
            for name in self.contents()?.unwrap_or_default().tools {
                drift.extend(manifest::drift(&self.store.tool(&name), compare, None)?);
            }
        }
        drift.extend(authorities::drift(&self.store));
        Ok(drift)
    }

    /// Builds what is missing of a closure's environment, and repairs what has been altered.
    pub fn build(builder: &Builder, closure: &Closure) -> Result<Self> {
        let environment = Self::of(&builder.store, closure);
        let is_new = !fs::exists(&environment.dir())?;
        if is_new {
            libc::require(&builder.env, Some(closure))?;
        }
        drop(builder.store.lease(&environment.id)?);
        let recipes = super::recipes(closure);
        let built = parallel::map(&recipes, recipes.len(), |recipe| {
            let tool = builder.tool(&**recipe)?;
            let provided = provided_by(&tool)?;
            if is_new && let Err(error) = start::test(builder, &**recipe, &provided) {
                builder.discard_if_new(&tool)?;
                return Err(error);
            }
            Ok((recipe.name().to_owned(), provided))
        });
        let built: Vec<_> = built.into_iter().collect::<Result<_>>()?;
        authorities::refresh(builder)?;
        builder.ensure(&environment.dir(), |staging| assemble(staging, closure, &built))?;
        Ok(environment)
    }
}

/// `built` has each tool's name and programs.
fn assemble(dir: &Path, closure: &Closure, built: &[(String, Vec<Provided>)]) -> Result<()> {
    let mut contents = Contents::default();
    let mut links = BTreeMap::new();
    for (tool, packages) in built {
        for Provided { package, programs } in packages {
            for program in programs {
                let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
                links.insert(name.clone(), Path::new("../../../tools").join(tool).join(program));
                // A package that is declared for its program, such as npm itself, replaces one that comes with conda's.
                let other = contents.programs.insert(name.clone(), package.clone());
                if let Some(other) = other.filter(|other| !closure.conda.declared.contains_key(other)) {
                    return Err(Error::new(format!("{other} and {package} both have a program named `{name}`"))
                        .hint("keep one of them, or give each a profile of its own"));
                }
            }
        }
    }
    for recipe in super::all_recipes(closure) {
        contents.tools.push(recipe.name().into());
        contents.archives.extend(recipe.archives().iter().map(|archive| archive.digest.name().to_owned()));
    }
    fs::create_open_dir(&dir.join("bin"))?;
    for (name, target) in links {
        fs::symlink(&target, &dir.join("bin").join(name))?;
    }
    fs::write_new(&dir.join(Environment::BASH_SCRIPT), include_bytes!("../../templates/activate.sh"), 0o644)?;
    fs::write_new(&dir.join(CONTENTS), &stored::encode(&contents, FORMAT), 0o644)
}
