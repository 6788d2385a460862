//! Reads the scorer's own scripts and tests, for what three grades cannot show. It guesses from their text, so it only
//! ever warns.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use aho_corasick::AhoCorasick;
use regex::Regex;

use super::phrases;
use crate::{
    Result, bail,
    check::{CheckId, Context, Finding},
    error::ErrorContext,
    host::fs,
    profile::Scorer,
    text,
};

/// A larger file is data, not a test.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// More findings than this about one file say nothing new.
const MAX_PER_FILE: usize = 5;

type Files = BTreeMap<PathBuf, String>;

/// `commands` is the text of all the scorer's commands.
pub fn review(scorer: &Scorer, commands: &str, cx: &Context) -> Result<Vec<Finding>> {
    let scripts = named_in(commands, &cx.launch.workspace, cx);
    let mut tests = matching(&scorer.tests, cx)?;
    if scorer.tests.is_empty() {
        tests.clone_from(&scripts);
        for (path, script) in &scripts {
            for dir in [fs::dir_of(path), &cx.launch.workspace] {
                tests.extend(named_in(script, dir, cx).into_iter().filter(|(path, _)| is_test(path, cx)));
            }
        }
    } else if tests.is_empty() {
        bail!("scorer.tests matches no file in {}", cx.launch.workspace.display());
    }
    let demands = |source| {
        let demanded = phrases::demanded(source).into_iter();
        demanded.filter(|(_, phrase)| !scorer.allowed_phrases.contains(*phrase)).collect::<Vec<_>>()
    };
    let tests: Vec<_> = tests.iter().map(|(path, source)| (path, source, demands(source))).collect();
    let all = tests.iter().flat_map(|(.., demanded)| demanded).map(|(_, phrase)| phrases::words(phrase));
    let given_away = given_away(all.collect(), &matching(&cx.profile.run.prompts, cx)?, cx)?;
    let place =
        |path, source: &str, offset| format!("{}:{}", shown(path, cx), text::line_at(source.as_bytes(), offset));
    let mut findings = Vec::new();
    for (path, source, demanded) in tests {
        let prompt_with = |phrase| given_away.get(&phrases::words(phrase)).map(String::as_str);
        let mut judged: Vec<_> = demanded.iter().map(|&(at, phrase)| (prompt_with(phrase), at, phrase)).collect();
        judged.sort_by_key(|(prompt, ..)| prompt.is_none());
        judged.truncate(MAX_PER_FILE);
        findings.extend(
            judged.into_iter().map(|(prompt, at, phrase)| judge_phrase(place(path, source, at), phrase, prompt)),
        );
    }
    for (path, script) in &scripts {
        if let Some((at, command)) = download(script) {
            let message =
                format!("The scorer runs `{command}` as it grades. Whenever that download fails, so does the fix.");
            let advice = "install it beforehand, and leave no verdict when the scorer itself is broken";
            findings.push(Finding::warn(message).of(CheckId::SCORER_ORACLE, place(path, script, at)).advice(advice));
        }
    }
    Ok(findings)
}

/// Maps each of `phrases` that a prompt holds to the first such prompt.
fn given_away(phrases: BTreeSet<String>, prompts: &Files, cx: &Context) -> Result<BTreeMap<String, String>> {
    let finder = AhoCorasick::new(&phrases).context(|| "cannot look for the tests' phrases")?;
    let mut holders = BTreeMap::new();
    for (path, prompt) in prompts {
        let words = phrases::words(prompt);
        for found in finder.find_overlapping_iter(&words) {
            holders.entry(words[found.range()].to_owned()).or_insert_with(|| shown(path, cx));
        }
    }
    Ok(holders)
}

fn judge_phrase(place: String, phrase: &str, prompt: Option<&str>) -> Finding {
    let demand = format!("The test demands the words \"{}\"", text::excerpt(phrase.as_bytes(), 1));
    let message = match prompt {
        Some(prompt) => format!("{demand}, and {prompt} gives them away: it grades copying, not the fix."),
        None => format!("{demand}, so a correct fix in other words would fail."),
    };
    Finding::warn(message)
        .of(CheckId::SCORER_ORACLE, place)
        .advice("test the behaviour; if the wording is the task, list it in scorer.allowed_phrases")
}

/// Returns the first command that fetches something, and its offset.
fn download(script: &str) -> Option<(usize, &str)> {
    static FETCHES: LazyLock<Regex> = LazyLock::new(|| {
        let installer = r"(?:apt(?:-get)?|pip3?|npm|apk|dnf|yum) (?:-\S+ )*(?:install|add|ci)|uvx";
        let pattern = format!(r#"(?m)^[^#"'\n]*?\b(?:({installer})\b(.*)|(curl|wget)( .*https?://.*))"#);
        Regex::new(&pattern).expect("the pattern is constant")
    });
    FETCHES.captures_iter(script).find_map(|found| {
        let mut parts = found.iter().skip(1).flatten();
        let command = parts.next()?;
        let rest = parts.next()?.as_str();
        let local = ["localhost", "127.0.0.1", "--no-index", "--offline", "--no-deps"];
        (!local.iter().any(|word| rest.contains(word))).then(|| (command.start(), command.as_str()))
    })
}

fn shown(path: &Path, cx: &Context) -> String {
    path.strip_prefix(&cx.launch.workspace).unwrap_or(path).display().to_string()
}

/// Tells a test from the code under test, which a script may name too.
fn is_test(path: &Path, cx: &Context) -> bool {
    let name = shown(path, cx).to_lowercase();
    ["test", "spec", "oracle", "grad", "verif", "check"].iter().any(|word| name.contains(word))
}

/// Reads the text files that words of `script` name.
fn named_in(script: &str, dir: &Path, cx: &Context) -> Files {
    let words = script.split(|c: char| c.is_whitespace() || "\"'`;&|()<>=:,".contains(c));
    let quoted = shlex::split(script).unwrap_or_default();
    let words: BTreeSet<_> = words.chain(quoted.iter().map(String::as_str)).filter(|word| !word.is_empty()).collect();
    // What follows a variable, as in `$here/test.py`, is tried from the script's directory.
    let words = words.into_iter().flat_map(|word| [word, word.split_once('/').map_or(word, |(_, rest)| rest)]);
    words.filter_map(|word| read(dir.join(cx.launch.user.expand(word)))).collect()
}

fn matching(globs: &BTreeSet<String>, cx: &Context) -> Result<Files> {
    let mut files = Files::new();
    for pattern in globs {
        let found = cx.launch.glob(pattern, true).map_err(|error| error.at(format!("`{pattern}`")))?;
        files.extend(found.files.into_iter().filter_map(read));
    }
    Ok(files)
}

fn read(path: PathBuf) -> Option<(PathBuf, String)> {
    fs::metadata(&path).ok()?.filter(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)?;
    let bytes = fs::read(&path).ok()?.filter(|bytes| !bytes.contains(&0))?;
    Some((path.components().collect(), String::from_utf8_lossy(&bytes).into_owned()))
}
