//! An npm registry on loopback, for packages of any shape.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use crate::{provision::fixtures::archive, support::http};

#[derive(Default)]
struct State {
    packuments: BTreeMap<String, Value>,
    archives: BTreeMap<String, Vec<u8>>,
    /// The only `Authorization` that it accepts, in lower case.
    login: Option<String>,
}

pub struct Registry {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Registry {
    /// It refuses a request with another login than `login`, and so one with any if that is `None`.
    pub fn start(login: Option<&str>) -> Self {
        let state = Arc::new(Mutex::new(State { login: login.map(str::to_lowercase), ..State::default() }));
        let shared = state.clone();
        let url = http::serve(move |asked, out| {
            let state = shared.lock();
            if asked.headers.lines().find_map(|line| line.strip_prefix("authorization: ")) != state.login.as_deref() {
                return http::respond(out, "401 No", "{}");
            }
            let path = asked.target.trim_start_matches("GET /npm/").replace("%2f", "/");
            let packument = state.packuments.get(&path).map(|packument| packument.to_string().into_bytes());
            let Some(body) = packument.or_else(|| state.archives.get(&path).cloned()) else {
                return http::respond(out, "404 No", "{}");
            };
            http::respond(out, &format!("200 OK\ncontent-length: {}", body.len()), "");
            let _ = out.write_all(&body);
        });
        Self { url: format!("{url}/npm/"), state }
    }

    /// Makes `name@version` the latest. A `dist` in `manifest` may give `integrity`, and the archive's `path`.
    pub fn publish(&self, id: &str, mut manifest: Value, files: &[(&str, &str)]) {
        let (name, version) = id.rsplit_once('@').unwrap();
        (manifest["name"], manifest["version"]) = (name.into(), version.into());
        let (text, mut dist) = (manifest.to_string(), manifest["dist"].take());
        let files = [&[("package.json", &*text)], files].concat();
        let paths = Vec::from_iter(files.iter().map(|(path, _)| format!("package/{path}")));
        let bytes = archive(&Vec::from_iter(paths.iter().zip(files).map(|(path, (_, text))| (path.as_str(), text))));
        let usual = format!("{name}/-/{}-{version}.tgz", name.rsplit('/').next().unwrap());
        let path = dist["path"].as_str().map_or(usual, String::from);
        if dist.get("integrity").is_none() {
            dist["integrity"] = format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&bytes))).into();
        }
        dist["tarball"] = format!("{}{path}", self.url).into();
        manifest["dist"] = dist;
        let mut state = self.state.lock();
        state.archives.insert(path, bytes);
        let packument = state.packuments.entry(name.into()).or_insert(json!({"name": name}));
        packument["versions"][version] = manifest;
        packument["time"][version] = "2020-01-01T00:00:00Z".into();
        packument["dist-tags"]["latest"] = version.into();
    }

    /// Publishes a package with one program for node, which has the name without the scope.
    pub fn publish_program(&self, id: &str, mut manifest: Value, code: &str) {
        let name = id.rsplit_once('@').unwrap().0.rsplit('/').next().unwrap();
        manifest["bin"] = json!({name: "./cli.js"});
        self.publish(id, manifest, &[("cli.js", &format!("#!/usr/bin/env node\r\n{code}"))]);
    }

    pub fn integrity(&self, name: &str, version: &str) -> Value {
        self.state.lock().packuments[name]["versions"][version]["dist"]["integrity"].clone()
    }
}
