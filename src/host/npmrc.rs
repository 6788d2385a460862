//! npm's files of settings, and the variables that stand for them.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use regex::{Captures, Regex};

use super::{Env, fs};
use crate::{Result, text::secret};

/// One layer of settings. The items of a list, such as `ca[]`, are the lines of one value.
#[derive(Default)]
pub struct Npmrc(pub BTreeMap<String, String>);

impl Npmrc {
    /// A missing file is an empty one. Each `${NAME}` that `env` has is replaced.
    pub fn read(path: &Path, env: &Env) -> Result<Self> {
        // `/dev/null` is the usual way to name no file.
        let text = if fs::is_file(path)? { fs::read_text(path)? } else { None };
        Ok(Self::parse(&text.unwrap_or_default(), env))
    }

    fn parse(text: &str, env: &Env) -> Self {
        let mut settings = BTreeMap::<String, String>::new();
        let lines = text.lines().map(str::trim).take_while(|line| !line.starts_with('['));
        for (key, value) in lines.filter(|line| !line.starts_with([';', '#'])).filter_map(|line| line.split_once('=')) {
            let (key, value) = (expand(&unquote(key), env), expand(&unquote(value), env));
            match key.strip_suffix("[]") {
                Some(list) => settings.entry(list.into()).or_default().push_str(&format!("{value}\n")),
                None => drop(settings.insert(key, value)),
            }
        }
        Self(settings)
    }

    /// The `npm_config_*` variables, in either case.
    pub fn of_variables(env: &Env) -> Self {
        let setting = |(name, value): (&str, &str)| {
            let (start, key) = name.split_at_checked("npm_config_".len())?;
            if !start.eq_ignore_ascii_case("npm_config_") || value.is_empty() {
                return None;
            }
            let (first, rest) = key.split_at_checked(1)?;
            let key = match key.starts_with("//") {
                true => key.to_owned(),
                false => format!("{first}{}", rest.replace('_', "-")).to_lowercase(),
            };
            Some((key, expand(value, env)))
        };
        Self(env.iter().filter_map(setting).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Adds the settings of a weaker layer.
    pub fn over(self, mut weaker: Self) -> Self {
        weaker.0.extend(self.0);
        weaker
    }
}

/// Outside quotes, `;` and `#` start a comment, unless a backslash comes first.
fn unquote(text: &str) -> String {
    let text = text.trim();
    if let Some(inner) = ['"', '\''].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)) {
        return serde_json::from_str(text).unwrap_or_else(|_| inner.into());
    }
    let (mut plain, mut letters) = (String::new(), text.chars().peekable());
    while let Some(letter) = letters.next_if(|letter| !";#".contains(*letter)) {
        let escaped = letters.next_if(|next| letter == '\\' && "\\;#".contains(*next));
        plain.push(escaped.unwrap_or(letter));
    }
    plain.trim_end().into()
}

/// As in npm, an unset `${NAME}` stays, and an unset `${NAME?}` is empty.
fn expand(text: &str, env: &Env) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^${}?]+)(\??)\}").expect("it is valid"));
    if !text.contains("${") {
        return text.into();
    }
    let value = |found: &Captures| {
        let (whole, [name, mark]) = found.extract();
        let value = env.get(name).inspect(|value| secret::remember_if_named(name, value));
        value.unwrap_or(if mark.is_empty() { whole } else { "" }).to_owned()
    };
    VARIABLE.replace_all(text, value).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write() {
        let text =
            "; a=no\r\n a = one ; why\r\nb=\"t;w\\no\"\nc='${SET}'\nd=${UNSET}${UNSET?}\\#\ne[]=1\ne[]=2\n[x]\na=no";
        let npmrc = Npmrc::parse(text, &Env::default().with("SET", "3"));
        assert_eq!(Vec::from_iter(npmrc.0.values()), ["one", "t;w\no", "3", "${UNSET}#", "1\n2\n"]);
    }
}
