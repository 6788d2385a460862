//! Which files opencode reads, and the references that it replaces in them.

use std::path::{Path, PathBuf};

use crate::{
    Result,
    agent::{Launch, Layer, Layers, Owner, workspace},
    change::{Format, format::nest},
    host::{Env, fs},
    text::Secret,
};

const NAMES: [&str; 2] = ["opencode.json", "opencode.jsonc"];
const EMPTY: &str = "/dev/null";

pub fn layers(launch: &Launch, dir: &Path) -> Layers {
    let present = |dir: PathBuf, owner| {
        let paths = NAMES.map(|name| dir.join(name)).into_iter().filter(|path| fs::is_visible(path));
        paths.map(move |path| file(launch, &path, owner))
    };
    let global = launch.env.xdg("CONFIG", &launch.user.home, ".config").join("opencode");
    let mut below = vec![file(launch, &global.join("config.json"), Owner::User)];
    below.extend(NAMES.map(|name| file(launch, &global.join(name), Owner::User)));
    below.retain(Layer::exists);
    let home = below.pop().unwrap_or_else(|| file(launch, &global.join(NAMES[0]), Owner::User));

    let named = |path: &Path| if launch.is_in_work_tree(path) { Owner::Launcher } else { Owner::User };
    let mut above = Vec::from_iter(launch.named_path("OPENCODE_CONFIG").map(|path| file(launch, &path, named(&path))));
    // Outside a repository it looks all the way up.
    let top = workspace::repository_around(dir).unwrap_or(Path::new("/"));
    let looks = !is_on(&launch.env, "OPENCODE_DISABLE_PROJECT_CONFIG");
    let upward: Vec<_> = dir.ancestors().take_while(|dir| looks && dir.starts_with(top)).collect();
    above.extend(upward.iter().rev().flat_map(|dir| present(dir.into(), Owner::Project)));
    let hidden = upward.iter().filter(|dir| **dir != launch.user.home);
    above.extend(hidden.flat_map(|dir| present(dir.join(".opencode"), Owner::Project)));
    above.extend(present(launch.user.home.join(".opencode"), Owner::User));
    if let Some(dir) = launch.named_path("OPENCODE_CONFIG_DIR").filter(|dir| *dir != global) {
        above.extend(present(dir.clone(), named(&dir)));
    }
    let inline = |variable| {
        let text = with_variables(launch.env.non_empty(variable)?, &launch.env);
        Some(Layer::parsed(format!("${variable}"), text.into(), Format::Jsonc, Owner::Launcher))
    };
    above.extend(inline("OPENCODE_CONFIG_CONTENT"));
    above.extend(present(launch.sysconf.join("opencode"), Owner::Administrator));
    let permissions = inline("OPENCODE_PERMISSION").filter(|rules| rules.error.is_none());
    above.extend(permissions.map(|rules| Layer::given(rules.label, nest(&["permission"], rules.tree))));
    Layers::new(below, home, above)
}

pub fn is_on(env: &Env, variable: &str) -> bool {
    env.get(variable).is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"))
}

/// Variables are put in before the text is parsed, so one may stand for a number. Such a file cannot be edited.
fn file(launch: &Launch, path: &Path, owner: Owner) -> Layer {
    let layer = Layer::file(launch, path, Format::Jsonc, owner);
    if layer.error.is_none() || !layer.text.contains("{env:") {
        return layer;
    }
    let text = with_variables(&layer.text, &launch.env);
    let mut filled = Layer::parsed(layer.label, text.into(), Format::Jsonc, owner);
    filled.writable = false;
    filled.path = layer.path;
    filled
}

/// Replaces each `{KIND:argument}`. `opening` is `{env:` or `{file:`.
pub fn expand(text: &str, opening: &str, mut value: impl FnMut(&str) -> String) -> String {
    let mut done = String::new();
    let mut rest = text;
    while let Some((before, (argument, after))) =
        rest.split_once(opening).and_then(|(before, after)| Some((before, after.split_once('}')?)))
    {
        done += before;
        done += &value(argument);
        rest = after;
    }
    done + rest
}

pub fn with_variables(text: &str, env: &Env) -> String {
    expand(text, "{env:", |variable| env.get(variable).unwrap_or_default().into())
}

/// Text that opencode turns into `value`. It has no escape, so a reference is split by one to an empty file, which is
/// the last kind to be replaced.
pub fn literal(value: &str) -> String {
    // In this order, the references that are put in are not split themselves.
    value.replace("{file:", &format!("{{{{file:{EMPTY}}}file:")).replace("{env:", &format!("{{{{file:{EMPTY}}}env:"))
}

/// What `{file:name}` in this layer stands for, which is usually a key.
pub fn referred(launch: &Launch, layer: &Layer, name: &str) -> Result<Secret> {
    if name == EMPTY {
        return Ok(String::new().into());
    }
    let beside = layer.path.as_deref().map_or(launch.workspace.as_path(), fs::dir_of);
    let path = beside.join(launch.user.expand(Path::new(name)));
    match fs::read_text(&path)? {
        Some(text) => Ok(text.trim().to_owned().into()),
        None => crate::bail!("{} does not exist", launch.user.shorten(&path)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn keeps_a_reference_that_is_not_closed() {
        assert_eq!(super::expand("x{env:A}y{env:", "{env:", str::to_lowercase), "xay{env:");
    }
}
