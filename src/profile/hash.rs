//! A profile's hash, by which receipts and reports tell profiles apart.

use std::{collections::BTreeMap, path::Path};

use digest_io::IoWrapper;
use serde::Serialize;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Content, Profile};

impl Profile {
    /// A hash of the meaning alone: not of key order, comments, where it is stored, prices, or where secrets come from.
    pub fn hash(&self) -> String {
        let mut meaning = self.to_value();
        meaning["secrets"] = self.secrets.keys().map(|name| (name.clone(), true)).collect();
        let files = meaning["files"].as_object_mut().into_iter().flat_map(Map::values_mut);
        for source in files.filter_map(|file| file.get_mut("secret")) {
            *source = true.into();
        }
        // Who may read a source depends on the umask of its checkout.
        for file in meaning["files"].as_object_mut().into_iter().flat_map(Map::values_mut) {
            file.as_object_mut().and_then(|file| file.remove("private"));
        }
        // The order of the commands is part of the way to what the host must be like, and not of that itself.
        for command in meaning["commands"].as_object_mut().into_iter().flat_map(Map::values_mut) {
            command.as_object_mut().and_then(|command| command.remove("place"));
        }
        let tables = meaning.as_object_mut().expect("a profile is a table");
        // Prices shape no run, and are often added afterwards.
        tables.remove("prices");
        // Unused tables are left out, so that a release which adds one, as for a new agent, changes no hash.
        let blank = Self::default().to_value();
        tables.retain(|key, value| blank.get(key) != Some(value));
        meaning.sort_all_objects();
        let mut hasher = IoWrapper(Sha256::new());
        serde_json::to_writer(&mut hasher, &self.with_contents(&meaning, &[])).expect("a hasher takes any bytes");
        hex::encode(hasher.0.finalize())
    }

    /// The value at `key`, with each file's content in the place of its SHA-256.
    fn with_contents<'a>(&'a self, value: &'a Value, key: &[&str]) -> Hashed<'a> {
        match (key, value) {
            (["files", path, "content"], _) => Hashed::Content(&self.files[Path::new(path)].content),
            ([] | ["files"] | ["files", _], Value::Object(table)) => {
                let entry =
                    |(name, value): (&'a String, _)| (name, self.with_contents(value, &[key, &[name]].concat()));
                Hashed::Table(table.iter().map(entry).collect())
            }
            _ => Hashed::Value(value),
        }
    }
}

/// JSON that only borrows the contents of files, so that hashing them takes no memory.
#[derive(Serialize)]
#[serde(untagged)]
enum Hashed<'a> {
    Value(&'a Value),
    Content(&'a Option<Content>),
    Table(BTreeMap<&'a String, Hashed<'a>>),
}
