//! Where this machine gets npm's packages, by the settings that npm reads. A project's `.npmrc` does not count.

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use tempfile::TempDir;
use url::Url;

use crate::{
    Result,
    host::{Env, fs, http::ProxyRules, location::Location, npmrc::Npmrc, parallel::OnceMap},
    store::{Builder, authorities},
    text::secret,
};

/// The settings that make a login. Each follows a registry's address, as in `//host/path/:_authToken`.
const LOGIN: [&str; 4] = ["_authToken", "_auth", "username", "_password"];

/// Other settings that npm is given. The rest, such as `omit`, would make a lock depend on who made it.
const PASSED_ON: [&str; 3] = ["registry", "before", "min-release-age"];

pub struct Registries {
    settings: Npmrc,
    /// The builder's environment, with npm's own proxy settings in the usual variables.
    route: Env,
    /// The PEM files that the settings name.
    authorities: Vec<PathBuf>,
    /// By address, so that connections are shared.
    locations: OnceMap<String, Result<Location>>,
    _scratch: TempDir,
}

impl Registries {
    pub fn read(builder: &Builder) -> Result<Self> {
        let env = &builder.env;
        let settings = read_settings(env)?;
        let set = |key| settings.get(key).filter(|value| !["", "null", "false"].contains(value));
        let mut route = env.clone();
        if let Some(proxy) = set("https-proxy").or(set("proxy")) {
            route.extend([("https_proxy", proxy), ("http_proxy", proxy)]);
        }
        if let Some(hosts) = set("noproxy") {
            route.set("no_proxy", hosts.trim().replace('\n', ","));
        }
        let scratch = builder.scratch()?;
        let mut authorities = Vec::from_iter(set("cafile").map(|file| path_of(file, env)));
        if let Some(pem) = set("ca") {
            let file = scratch.path().join("ca.pem");
            fs::write_new(&file, pem.replace("\\n", "\n").as_bytes(), 0o600)?;
            authorities.push(file);
        }
        Ok(Self { settings, route, authorities, locations: OnceMap::default(), _scratch: scratch })
    }

    /// The address of a package's registry, unless it is left to npm's default.
    pub fn address(&self, package: &str) -> Option<&str> {
        let scoped = package.split_once('/').and_then(|(scope, _)| self.settings.get(&format!("{scope}:registry")));
        scoped.or(self.settings.get("registry")).filter(|address| !address.is_empty())
    }

    /// What lies at `path` under the registry at `address`, with the login that is meant for it.
    pub fn locate(&self, address: &str, path: &str) -> Result<Location> {
        let open = || Location::new(address, &self.route, &self.authorities).map_err(|it| it.at("npm's registry"));
        let location = self.locations.get_or_init(address.into(), open)?.join(path);
        Ok(match self.authorization(&format!("{}/{path}", address.trim_end_matches('/'))) {
            Some(value) => location.header("Authorization", &value),
            None => location,
        })
    }

    /// As in npm, the login is that of the longest part of the address that has one.
    fn authorization(&self, url: &str) -> Option<String> {
        let whole = login_key(url)?;
        let ends = whole.rmatch_indices('/').map(|(at, _)| at).filter(|at| *at > 1);
        ends.flat_map(|at| [&whole[..=at], &whole[..at]]).find_map(|start| {
            let [token, basic, user, password] = LOGIN.map(|key| self.settings.get(&format!("{start}:{key}")));
            let joined = || {
                let password = BASE64_STANDARD.decode(password?).ok()?;
                Some(BASE64_STANDARD.encode([user?.as_bytes(), b":", &password].concat()))
            };
            let basic = basic.map(String::from).or_else(joined).map(|login| format!("Basic {login}"));
            token.map(|token| format!("Bearer {token}")).or(basic)
        })
    }

    /// Makes an npm that runs in `env` reach the registries as we do. The files go in `dir`, which is private.
    pub fn configure(&self, builder: &Builder, env: &mut Env, dir: &Path) -> Result<()> {
        let is_passed_on = |key: &str| PASSED_ON.contains(&key) || key.starts_with("//") || key.ends_with(":registry");
        let settings = self.settings.0.iter().filter(|(key, _)| is_passed_on(key));
        let quoted = |text: &str| serde_json::Value::from(text);
        let npmrc: String = settings.map(|(key, value)| format!("{key}={}\n", quoted(value))).collect();
        fs::write_new(&dir.join("user.npmrc"), npmrc.as_bytes(), 0o600)?;
        env.set("npm_config_userconfig", dir.join("user.npmrc"));
        fs::write_new(&dir.join("authorities.pem"), &authorities::bundle(builder, &self.authorities), 0o600)?;
        env.set("NODE_EXTRA_CA_CERTS", dir.join("authorities.pem"));
        let rules = ProxyRules::USUAL;
        for names in [rules.for_http, rules.for_https, &rules.exemptions] {
            env.extend(names.iter().find_map(|name| self.route.non_empty(name)).map(|value| (names[0], value)));
        }
        Ok(())
    }
}

/// The variables, then the user's file, then the global ones.
fn read_settings(env: &Env) -> Result<Npmrc> {
    let variables = Npmrc::of_variables(env);
    let user = path_of(variables.get("userconfig").unwrap_or("~/.npmrc"), env);
    let mut settings = variables.over(Npmrc::read(&user, env)?);
    for file in global_files(&settings, env) {
        settings = settings.over(Npmrc::read(&file, env)?);
    }
    // Up to npm 8, a login with no address was for the main registry.
    if let Some(start) = settings.get("registry").and_then(login_key) {
        for key in LOGIN {
            let Some(value) = settings.0.remove(key) else { continue };
            settings.0.entry(format!("{}/:{key}", start.trim_end_matches('/'))).or_insert(value);
        }
    }
    for (key, value) in &settings.0 {
        if ["_authToken", "_auth", "_password"].iter().any(|end| key.ends_with(end)) {
            secret::remember(value);
        }
    }
    Ok(settings)
}

/// Each build of npm has its own global file: Debian's is in `/etc`, and the others' are under their prefix.
fn global_files(settings: &Npmrc, env: &Env) -> Vec<PathBuf> {
    if let Some(file) = settings.get("globalconfig") {
        return vec![path_of(file, env)];
    }
    let sysconf = env.sysconf();
    let mut files = Vec::from_iter(settings.get("prefix").map(|prefix| path_of(prefix, env).join("etc/npmrc")));
    files.push(sysconf.join("npmrc"));
    files.extend(["usr/local/etc/npmrc", "usr/etc/npmrc"].map(|file| fs::dir_of(&sysconf).join(file)));
    files
}

fn path_of(setting: &str, env: &Env) -> PathBuf {
    setting.strip_prefix("~/").map_or_else(|| setting.into(), |rest| env.home().join(rest))
}

/// An address as the key of a login spells it: with no scheme, user or query.
fn login_key(address: &str) -> Option<String> {
    let url = Url::parse(address).ok()?;
    Some(format!("//{}", &url[url::Position::BeforeHost..url::Position::AfterPath]))
}
