//! Lengths of time as people write them: `90s`, `5m`, `1h 30m`.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A duration in a profile or on the command line. At most ten years, so adding it to a clock cannot overflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Period(pub Duration);

const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is longer than ten years")),
            Err(_) => Err(format!("`{text}` is not a duration such as 90s, 5m or 1h30m")),
        }
    }
}

impl TryFrom<Value> for Period {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        written.as_str().ok_or("a duration has a unit and quotes, such as \"90s\" or \"1h30m\"")?.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        humantime::format_duration(period.0).to_string()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&human(self.0))
    }
}

#[cfg(feature = "cli")]
impl schemars::JsonSchema for Period {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "examples": ["90s", "5m", "1h30m"]})
    }
}

/// Rounded for reading: `38ms`, `2.5s`, `5m`, `1h30m`.
pub fn human(duration: Duration) -> String {
    let millis = duration.as_millis();
    let seconds = (millis + 500) / 1000;
    let two = |large: u128, unit: &str, small: u128, subunit: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{subunit}"),
    };
    match seconds {
        _ if duration.is_zero() => "0s".into(),
        _ if millis < 1000 => format!("{}ms", millis.max(1)),
        ..10 => format!("{}s", (millis as f64 / 100.0).round() / 10.0),
        10..60 => format!("{seconds}s"),
        60..3600 => two(seconds / 60, "m", seconds % 60, "s"),
        3600..172_800 => two(seconds / 3600, "h", seconds % 3600 / 60, "m"),
        _ => two(seconds / 86_400, "d", seconds % 86_400 / 3600, "h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_rounds() {
        for (written, shown) in [("38ms", "38ms"), ("2500ms", "2.5s"), ("300s", "5m"), ("90m", "1h30m"), ("3d", "3d")] {
            assert_eq!(written.parse::<Period>().unwrap().to_string(), shown);
        }
        assert!("60".parse::<Period>().is_err());
        assert!("99years".parse::<Period>().is_err());
    }
}
