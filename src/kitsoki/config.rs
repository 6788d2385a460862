//! Kitsoki's limits, which its state file does not hold.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use jiff::SignedDuration;
use serde::Deserialize;

use crate::{
    Result, bail,
    error::ErrorContext,
    host::{clone, fs},
};

/// The YAML parser's time grows with the square of the nesting, and a workspace's files are other people's.
const MAX_DEPTH: usize = 512;

pub const DEFAULT_STATE: &str = ".artifacts/quota/provider-state.json";
const SHARED: &str = ".kitsoki.yaml";
const LOCAL: &str = ".kitsoki.local.yaml";

#[derive(Clone, Default, Deserialize)]
pub struct KitsokiConfig {
    harness_profiles: Option<BTreeMap<String, Option<HarnessProfile>>>,
}

#[derive(Clone, Deserialize)]
struct HarnessProfile {
    quota: Option<QuotaSettings>,
}

#[derive(Clone, Default, Deserialize)]
pub struct QuotaSettings {
    window: Option<String>,
    tokens_per_window: Option<Count>,
    reserve_tokens: Option<Count>,
    state_path: Option<String>,
    lease_timeout: Option<String>,
}

/// Go's YAML reader takes `120_000` and `1.2e5` too. To Kitsoki, zero is the same as absent.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_norway::Value")]
struct Count(Option<i64>);

impl TryFrom<serde_norway::Value> for Count {
    type Error = &'static str;

    fn try_from(value: serde_norway::Value) -> Result<Self, Self::Error> {
        let number = value.as_f64().or_else(|| value.as_str()?.replace('_', "").parse().ok());
        Ok(Self(Some(number.ok_or("a count of tokens is not a number")? as i64).filter(|count| *count > 0)))
    }
}

impl QuotaSettings {
    pub fn cap(&self) -> Option<i64> {
        self.tokens_per_window?.0
    }

    pub fn window(&self) -> SignedDuration {
        duration(self.window.as_deref()).unwrap_or(SignedDuration::from_mins(1))
    }

    pub fn lease(&self) -> SignedDuration {
        duration(self.lease_timeout.as_deref()).unwrap_or(SignedDuration::from_mins(45))
    }
}

/// Parses a duration in Go's form, such as `1h30m` or `1.5h`.
fn duration(text: Option<&str>) -> Option<SignedDuration> {
    text?.parse().ok().filter(SignedDuration::is_positive)
}

impl KitsokiConfig {
    pub fn read(dir: &Path) -> Result<Self> {
        let mut config = Self::parse(&dir.join(SHARED))?.unwrap_or_default();
        let local = match Self::parse(&dir.join(LOCAL))? {
            None => primary_checkout(dir).map_or(Ok(None), |primary| Self::parse(&primary.join(LOCAL)))?,
            found => found,
        };
        // A local profile replaces the whole profile of its name.
        if let Some(profiles) = local.and_then(|local| local.harness_profiles) {
            config.harness_profiles.get_or_insert_default().extend(profiles);
        }
        Ok(config)
    }

    fn parse(path: &Path) -> Result<Option<Self>> {
        let Some(text) = fs::read_text(path)? else { return Ok(None) };
        if depth(&text) > MAX_DEPTH {
            bail!("cannot read Kitsoki's limits in {}: its brackets nest over {MAX_DEPTH} deep", path.display());
        }
        let parse = || match text.contains("<<") {
            // Only a tree can resolve merge keys, and only the text knows its lines.
            true => {
                let mut tree: serde_norway::Value = serde_norway::from_str(&text)?;
                tree.apply_merge().and_then(|()| serde_norway::from_value(tree))
            }
            false => serde_norway::from_str::<Option<Self>>(&text),
        };
        Ok(Some(parse().context(|| format!("cannot read Kitsoki's limits in {}", path.display()))?.unwrap_or_default()))
    }

    /// Whether any harness profile was found, limited or not.
    pub fn is_known(&self) -> bool {
        self.harness_profiles.is_some()
    }

    pub fn limits(&self, profile: &str) -> Option<&QuotaSettings> {
        self.harness_profiles.as_ref()?.get(profile)?.as_ref()?.quota.as_ref()
    }

    fn all(&self) -> impl Iterator<Item = (&str, &QuotaSettings)> {
        let names = self.harness_profiles.iter().flat_map(BTreeMap::keys);
        names.filter_map(|name| Some((name.as_str(), self.limits(name)?)))
    }

    /// Returns the paths of the state files, relative to the working directory.
    pub fn state_paths(&self) -> impl Iterator<Item = &str> {
        let named = self.all().filter_map(|(_, limits)| limits.state_path.as_deref());
        named.filter(|path| !path.trim().is_empty()).chain([DEFAULT_STATE])
    }

    /// Returns the profiles whose every call reserves more than the cap, each with the consequence.
    pub fn oversized_reserves(&self) -> impl Iterator<Item = (&str, String)> {
        self.all().filter_map(|(name, limits)| {
            let reserve = limits.reserve_tokens.and_then(|count| count.0).unwrap_or(12_000);
            let cap = limits.cap().filter(|cap| reserve > *cap)?;
            Some((name, format!("Each call reserves {reserve} tokens, against a cap of {cap}. {OVERSIZED}")))
        })
    }
}

pub const OVERSIZED: &str = "Kitsoki then waits for ever, or since its commit 3339ed0a stops limiting tokens.";

/// A linked worktree with no local file of its own uses the primary checkout's.
fn primary_checkout(dir: &Path) -> Option<PathBuf> {
    fs::metadata(&dir.join(".git")).ok()?.filter(|link| link.is_file())?;
    Some(clone::open(dir).ok()?.commondir().parent()?.to_owned())
}

/// Returns how deep the brackets in `text` nest.
fn depth(text: &str) -> usize {
    let open = text.bytes().scan(0_usize, |open, byte| {
        *open = (*open + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
        Some(*open)
    });
    open.max().unwrap_or(0)
}
