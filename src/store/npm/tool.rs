//! The tool that an npm package makes. It is laid out as a global install is, in `bin` and `lib/node_modules`.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use itertools::Itertools;

use super::{client::Client, graph::Graph, manifest::Manifest, programs, registries::Registries, scripts};
use crate::{
    Error, Result,
    host::{fs, parallel},
    profile::{NESTED, NpmPackage, NpmTree},
    store::{Archive, Builder, Digest, Mirror, Provided, Recipe, Unpack, builder::link_tree, conda, recipe::tool_name},
};

pub struct Tool {
    name: String,
    package: String,
    pins: BTreeMap<String, NpmPackage>,
    node: Arc<conda::Prefix>,
}

/// A tool while it is being built.
pub struct Staged<'a> {
    pub root: &'a Path,
    /// The declared package's place.
    pub package: &'a str,
    /// It has the bundled packages too.
    pub graph: Graph,
    /// The store's package that each pinned place is linked to.
    pub sources: BTreeMap<&'a str, PathBuf>,
    /// The conda prefix.
    pub node: PathBuf,
}

impl Staged<'_> {
    pub fn dir(&self, place: &str) -> PathBuf {
        self.root.join("lib/node_modules").join(place)
    }

    /// Reads the manifest of the package at `place`, and those of the packages that are bundled in it.
    fn manifests(&self, place: &str) -> Result<Vec<(String, Manifest)>> {
        let mut found = vec![(place.to_owned(), Manifest::read(&self.dir(place)).map_err(|error| error.at(place))?)];
        let modules = self.dir(place).join("node_modules");
        let mut pending = if fs::is_dir(&modules)? { fs::list(&modules)? } else { Vec::new() };
        while let Some(dir) = pending.pop() {
            let name = dir.strip_prefix(&modules).unwrap_or(&dir).to_string_lossy();
            let inner = format!("{place}{NESTED}{name}");
            if name.starts_with('.') || self.sources.contains_key(&*inner) || !fs::is_dir(&dir)? {
                continue;
            } else if name.starts_with('@') && !name.contains('/') {
                pending.extend(fs::list(&dir)?);
            } else {
                found.extend(self.manifests(&inner)?);
            }
        }
        Ok(found)
    }
}

impl Tool {
    pub fn new(package: &str, tree: &NpmTree, node: Arc<conda::Prefix>) -> Self {
        let hashes = tree.packages.iter().map(|(place, pin)| (place, &pin.integrity)).collect_vec();
        let label = format!("{}-{}", package.rsplit('/').next().unwrap_or(package), tree.version);
        let name = tool_name(&label, &(package, hashes, node.name()));
        Self { name, package: package.into(), pins: tree.packages.clone(), node }
    }

    /// Links every package into its place.
    fn stage<'a>(&'a self, builder: &Builder, root: &'a Path) -> Result<Staged<'a>> {
        let sources = self.pins.iter().map(|(place, pin)| (place.as_str(), builder.store.package(&digest_of(pin))));
        let node = builder.store.tool(self.node.name());
        let graph = Graph(BTreeMap::new());
        let mut staged = Staged { root, package: &self.package, graph, sources: sources.collect(), node };
        // A parent goes first, since its archive may hold something in the place of a pinned package.
        let levels = staged.sources.iter().into_group_map_by(|(place, _)| place.matches(NESTED).count());
        for (_, level) in levels.into_iter().sorted_by_key(|(depth, _)| *depth) {
            let linked = parallel::map(&level, parallel::cores(), |(place, source)| {
                fs::remove_tree(&staged.dir(place))?;
                link_tree(source, &staged.dir(place))
            });
            linked.into_iter().collect::<Result<()>>()?;
        }
        for place in self.pins.keys() {
            let manifests = staged.manifests(place)?;
            staged.graph.0.extend(manifests);
        }
        Ok(staged)
    }
}

fn digest_of(pin: &NpmPackage) -> Digest {
    Digest::Sha512(pin.sha512().expect("pins are validated"))
}

impl Recipe for Tool {
    fn name(&self) -> &str {
        &self.name
    }

    fn needs(&self) -> Vec<Arc<dyn Recipe>> {
        vec![self.node.clone()]
    }

    fn archives(&self) -> Vec<Archive> {
        let archive = |(place, pin): (&String, &NpmPackage)| Archive {
            path: pin.path(place),
            digest: digest_of(pin),
            size: None,
            unpack: Unpack::Npm,
        };
        self.pins.iter().map(archive).collect()
    }

    fn mirror(&self, builder: &Builder) -> Result<Mirror> {
        let registries = Registries::read(builder)?;
        let conda = self.node.conda_pins().expect("a prefix has pins");
        let default = OnceLock::new();
        let mut addresses = HashMap::new();
        for (place, pin) in &self.pins {
            let address = match registries.address(pin.real_name(place)) {
                Some(address) => address.to_owned(),
                None => default.get_or_init(|| Client::new(builder, conda)?.default_registry()).clone()?,
            };
            addresses.insert(pin.path(place), address);
        }
        Ok(Box::new(move |archive| registries.locate(&addresses[&archive.path], &archive.path)))
    }

    fn build(&self, builder: &Builder, staging: &Path) -> Result<Vec<Provided>> {
        let build = || {
            let staged = self.stage(builder, staging)?;
            scripts::run(&staged)?;
            programs::link_all(&staged)?;
            let programs = programs::link(&staged, &self.package, Path::new("bin"))?;
            // A declared npm takes the place of node's own.
            conda::npm::adapt(builder, staging, &staged.node.to_string_lossy())?;
            Ok(vec![Provided { package: self.package.clone(), programs }])
        };
        build().map_err(|error: Error| error.at(&self.package))
    }
}
