//! Runs the store's uv. It builds nothing, downloads no Python, and has only the settings that it is handed.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use itertools::Itertools;
use serde::Deserialize;
use tempfile::TempDir;
use url::Url;

use super::{
    index::file_name,
    settings::{Settings, is_proxy},
};
use crate::{
    Error, Result, bail,
    error::ErrorContext,
    host::{Command, Env, fs},
    profile::{CondaPins, PYTHON_PACKAGE, Platform, WheelName, WheelPin, pypi_project},
    store::{Builder, authorities, conda},
    text,
};

/// uv 0.12 leaves the wheels of other platforms out of a pylock.toml, which `pin` relies on.
const VERSIONS: &str = ">=0.12";
const TIMEOUT: Duration = Duration::from_secs(600);
const OUTPUT: &str = "pylock.toml";

/// The variables that uv is given as they are, beside those of proxies.
const PASSED_ON: &str = "NO_PROXY no_proxy SSL_CLIENT_CERT UV_HTTP_TIMEOUT UV_HTTP_RETRIES";

pub struct Uv {
    program: PathBuf,
    /// uv needs some Python for this machine, even to resolve for another.
    python: PathBuf,
    no_index: bool,
    env: Env,
    /// It holds uv's cache too.
    home: TempDir,
}

pub enum Resolution {
    /// A wheel for each package. Its hash is empty if the index tells none.
    Found(BTreeMap<String, WheelPin>),
    /// No versions fit together, and this is why.
    Impossible(Error),
}

#[derive(Deserialize)]
struct Pylock {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    #[serde(default)]
    wheels: Vec<Wheel>,
}

#[derive(Deserialize)]
struct Wheel {
    name: Option<String>,
    url: Option<String>,
    path: Option<String>,
    size: Option<u64>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

impl Uv {
    /// `python` is one that the store may need anyway.
    pub fn new(builder: &Builder, settings: &Settings, python: &CondaPins) -> Result<Self> {
        let program = conda::helper(builder, "uv", VERSIONS, python)?.join("bin/uv");
        let python =
            conda::helper(builder, PYTHON_PACKAGE, &python.declared[PYTHON_PACKAGE], python)?.join("bin/python");
        let home = builder.scratch()?;
        let pem = authorities::bundle(builder, &settings.authorities);
        let authorities = home.path().join("authorities.pem");
        fs::write_new(&authorities, &pem, 0o600)?;

        let mut env = Builder::clean_env(home.path(), [])?.with("SSL_CERT_FILE", authorities).with("UV_NO_WRAP", "1");
        env.extend(settings.route.iter().filter(|(name, _)| is_proxy(name) || text::is_among(PASSED_ON, name)));
        // An address may hold a login, so none is an argument.
        let variables = [
            ("UV_DEFAULT_INDEX", settings.default_index.iter().join("")),
            ("UV_INDEX", settings.extra_indexes.iter().join(" ")),
            ("UV_FIND_LINKS", settings.find_links.iter().join(",")),
            ("UV_INDEX_STRATEGY", settings.index_strategy.clone().unwrap_or_default()),
            ("UV_EXCLUDE_NEWER", settings.exclude_newer.clone().unwrap_or_default()),
        ];
        env.extend(variables.into_iter().filter(|(_, value)| !value.is_empty()));
        Ok(Self { program, python, no_index: settings.no_index, env, home })
    }

    /// `uv pip compile`, with the requirements on its standard input.
    fn compile(&self, requirements: &str) -> Command<'_> {
        Command::new(&self.program, &self.env)
            .args([
                "pip",
                "compile",
                "-",
                "--no-config",
                "--no-build",
                "--no-python-downloads",
                "--no-header",
                "--python",
            ])
            .arg(&self.python)
            .input(requirements)
            .dir(self.home.path())
            .timeout(TIMEOUT)
    }

    pub fn default_index(&self) -> Result<Url> {
        let said = self.compile("").args(["--offline", "--emit-index-url"]).run()?.success()?;
        let address = said.lines().find_map(|line| line.strip_prefix("--index-url ")?.parse().ok());
        address.ok_or_else(|| Error::new("uv does not say what its default index is").hint("set UV_DEFAULT_INDEX"))
    }

    /// Chooses wheels for a version of Python. The versions in `preferred` stay, as far as they still fit.
    pub fn resolve(
        &self,
        requirement: &str,
        platform: Platform,
        python: &str,
        preferred: &BTreeMap<String, WheelPin>,
    ) -> Result<Resolution> {
        let path = self.home.path().join(OUTPUT);
        let mut earlier = String::from("lock-version = '1.0'\ncreated-by = 'preflight'\npackages = [\n");
        earlier.extend(
            preferred.iter().map(|(name, pin)| format!("{{ name = '{name}', version = '{}' }},\n", pin.version)),
        );
        fs::replace(&path, format!("{earlier}]\n").as_bytes(), Some(0o600))?;
        let target = match platform {
            Platform::X86_64 => "x86_64-manylinux_2_28",
            Platform::Aarch64 => "aarch64-manylinux_2_28",
        };
        let command = self.compile(requirement).args(self.no_index.then_some("--no-index"));
        let command = command.args(["--python-platform", target, "--python-version", python, "--output-file", OUTPUT]);
        let output = command.run()?.in_time()?;
        let said = String::from_utf8_lossy(&output.stderr);
        if said.contains("No solution found") {
            return Ok(Resolution::Impossible(conflict(&said, platform, python)));
        } else if !output.ok() {
            bail!("uv {}:\n{}", output.exit, text::excerpt(&output.stderr, 10));
        }
        let pylock: Pylock = toml_edit::de::from_str(&fs::read_text(&path)?.unwrap_or_default())
            .map_err(|error| error.message().to_owned())
            .context(|| "cannot understand uv's answer")?;
        // uv only warns of a misspelt extra.
        let own = format!("warning: The package `{}==", pypi_project(requirement));
        if let Some(line) = said.lines().find(|line| line.starts_with(&own) && line.contains("not have an extra")) {
            bail!("{}", text::safe(&line.replacen("warning: The", "the", 1)));
        }
        pylock.packages.into_iter().map(pin).collect::<Result<_>>().map(Resolution::Found)
    }
}

/// uv's explanation, without its advice on options that are not the user's to give.
fn conflict(said: &str, platform: Platform, python: &str) -> Error {
    let lines = said.lines().skip_while(|line| !line.contains("No solution found")).skip(1);
    let lines = lines.map(|line| line.trim().trim_start_matches("cause: "));
    let reasons = lines.filter(|line| !line.is_empty() && !line.contains("`--")).join("\n");
    let message = format!("no versions fit together for Python {python} on {platform}:\n{reasons}");
    Error::new(text::shorten(&text::safe(&message), 4000)).hint(match reasons.contains("wheels") {
        true => "only wheels are installed, and no source is built; take another version, or look under tools.conda",
        false => "look at its name and version under tools.pypi",
    })
}

/// Of the wheels that suit the platform, it takes the one that is most particular to it, as an installer would.
fn pin(package: Package) -> Result<(String, WheelPin)> {
    let pins = package.wheels.into_iter().map(|mut wheel| WheelPin {
        version: package.version.clone(),
        file: wheel.name.unwrap_or_else(|| file_name(&wheel.url.or(wheel.path).unwrap_or_default())),
        sha256: wheel.hashes.remove("sha256").unwrap_or_default().to_lowercase(),
        size: wheel.size,
    });
    match pins.max_by_key(|pin| (rank(&pin.file), pin.file.clone())) {
        Some(pin) => Ok((package.name, pin)),
        None => bail!("{} {} has no wheel, and no source is built", package.name, package.version),
    }
}

fn rank(file: &str) -> Option<impl Ord + use<>> {
    let [python, abi, platform] = WheelName::parse(file)?.tags;
    let minor = python.split('.').filter_map(|tag| tag.strip_prefix("cp3")?.parse::<u32>().ok()).max();
    let glibc =
        platform.split('.').filter_map(|tag| tag.strip_prefix("manylinux_2_")?.split('_').next()?.parse::<u32>().ok());
    Some((platform != "any", abi.starts_with("cp"), minor, glibc.max()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_particular_wheel_ranks_highest() {
        let ascending = [
            "py3-none-any",
            "py3-none-manylinux1_x86_64",
            "cp39-abi3-manylinux_2_28_x86_64",
            "cp311-abi3-manylinux2014_x86_64.manylinux_2_17_x86_64",
            "cp311-abi3-manylinux_2_28_x86_64",
            "cp313-cp313-manylinux_2_5_x86_64",
        ];
        assert!(ascending.map(|tags| rank(&format!("a-1-{tags}.whl"))).is_sorted_by(|one, next| one < next));
    }
}
