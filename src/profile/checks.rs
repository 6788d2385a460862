//! `[checks]`: each check's level and settings.

use std::{collections::BTreeMap, marker::PhantomData};

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Profile;
use crate::{
    Error, Result,
    catalogue::{self, CheckId, Page},
    error::ErrorContext,
    text::{self, Period},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Do not run it.
    Off,
    /// Whatever it finds is only a warning.
    Warn,
    /// Its warnings are failures.
    Fail,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Written")]
pub struct CheckConfig {
    pub level: Option<Level>,
    #[serde(flatten)]
    pub settings: BTreeMap<String, Value>,
}

/// A level, or a table of `level` and the settings that `preflight explain ID` lists.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it describes the schema")]
enum Written {
    Level(Level),
    Table(BTreeMap<String, Value>),
}

impl TryFrom<Value> for CheckConfig {
    type Error = serde_json::Error;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        let (level, settings) = match written {
            Value::Object(mut table) => (table.remove("level").unwrap_or_default(), table.into_iter().collect()),
            level => (level, BTreeMap::new()),
        };
        Ok(Self { level: serde_json::from_value(level)?, settings })
    }
}

impl CheckConfig {
    /// Accepts only the settings on the check's page, each of the same kind as its default there.
    pub(super) fn validate(&self, name: &str) -> Result<()> {
        catalogue::known(name)?;
        let defaults = Page::find(name).map(|page| page.summary().settings).unwrap_or_default();
        for (key, value) in &self.settings {
            let Some(default) = defaults.get(key) else {
                let id = format!("{name}.{key}");
                let hint = match Page::find(&id) {
                    Some(_) => format!("an id needs quotes, as in \"{id}\" = …"),
                    None => format!("it takes {}", text::list(defaults.keys().map(String::as_str).chain(["level"]))),
                };
                return Err(Error::new(format!("`{name}` has no setting `{key}`")).hint(hint));
            };
            if kind(value) != kind(default) {
                return Err(Error::new(format!("`{key}` must be {}, such as {default}", kind(default))));
            }
        }
        Ok(())
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::String(text) if text.ends_with('B') && text.parse::<ByteSize>().is_ok() => "a size",
        Value::String(text) if text.parse::<Period>().is_ok() => "a duration",
        Value::String(_) => "text",
        Value::Number(number) if number.is_u64() => "a whole number",
        Value::Number(_) => "a number",
        Value::Bool(_) => "true or false",
        Value::Array(_) => "a list",
        Value::Object(_) | Value::Null => "a table",
    }
}

/// One setting of a check, of type `T`. [`check::settings`](crate::check::settings) has a constant for each.
pub struct CheckSetting<T> {
    check: CheckId,
    key: &'static str,
    /// In TOML, as the check's page has it.
    default: &'static str,
    value: PhantomData<T>,
}

impl<T> CheckSetting<T> {
    pub const fn new(check: CheckId, key: &'static str, default: &'static str) -> Self {
        Self { check, key, default, value: PhantomData }
    }
}

impl Profile {
    /// The level set for a check, or else for its area.
    pub fn level(&self, id: CheckId) -> Option<Level> {
        let of = |name: &str| self.checks.get(name)?.level;
        of(id.as_str()).or_else(|| of(id.area()))
    }

    /// Whether the profile states a setting. A stated need turns that check's warning into a failure.
    pub fn states<T>(&self, setting: &CheckSetting<T>) -> bool {
        self.written(setting).is_some()
    }

    /// A setting's value, if the profile states it.
    pub fn stated<T: DeserializeOwned>(&self, setting: &CheckSetting<T>) -> Result<Option<T>> {
        let CheckSetting { check, key, .. } = setting;
        self.written(setting).map(T::deserialize).transpose().context(|| format!("checks.\"{check}\".{key}"))
    }

    /// A setting's value, or else its default.
    pub fn setting<T: DeserializeOwned>(&self, setting: &CheckSetting<T>) -> Result<T> {
        if let Some(stated) = self.stated(setting)? {
            return Ok(stated);
        }
        let default = setting.default.parse::<toml_edit::de::ValueDeserializer>().and_then(T::deserialize);
        default.context(|| format!("checks/{}.md", setting.check))
    }

    fn written<T>(&self, setting: &CheckSetting<T>) -> Option<&Value> {
        self.checks.get(setting.check.as_str())?.settings.get(setting.key)
    }
}
