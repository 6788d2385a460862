//! Reads a verdict, and tells a fresh one from one that was left over.

use std::{os::unix::fs::MetadataExt, path::Path, time::Duration};

use serde_json::Value;

use crate::{
    Result, bail,
    change::format::same,
    host::fs,
    profile::Verdict,
    text::{
        self,
        json::{without_lone_surrogates, without_non_finite_numbers},
    },
};

/// The inode and the time of its last change, which no `touch` or `cp -p` can keep.
pub type ChangeStamp = (u64, i64, i64);

fn stamp(file: &Path) -> Result<Option<ChangeStamp>> {
    Ok(fs::metadata(file)?.map(|found| (found.ino(), found.ctime(), found.ctime_nsec())))
}

/// Returns once the file system's clock has moved on, so that any later write changes the stamp.
pub fn settled_stamp(file: &Path) -> Result<Option<ChangeStamp>> {
    let stamp = stamp(file)?;
    if let Some((.., nanoseconds)) = stamp {
        std::thread::sleep(Duration::from_millis(if nanoseconds == 0 { 1010 } else { 12 }));
    }
    Ok(stamp)
}

pub fn from_file(verdict: &Verdict, file: &Path, before: Option<ChangeStamp>) -> Result<bool> {
    let Some(content) = fs::read_text(file)? else { bail!("{} was not written", file.display()) };
    if stamp(file)? == before {
        bail!("{} is still that of the case before", file.display());
    }
    read(verdict, &content).map_err(|error| error.at(file.display()))
}

pub fn from_output(verdict: &Verdict, output: &str) -> Result<bool> {
    read(verdict, text::without_bom(output)).map_err(|error| error.at("its output"))
}

/// The verdict is the whole text or, after a log or in JSON Lines, the last line.
fn read(verdict: &Verdict, content: &str) -> Result<bool> {
    let Some(last) = content.trim().lines().next_back().map(str::trim) else { bail!("it is empty") };
    let parse = |text| serde_json::from_str::<Value>(&without_non_finite_numbers(&without_lone_surrogates(text)));
    let document = parse(content).or_else(|error| parse(last).map_err(|_| error));
    let value: Value = match (verdict.pointer.as_deref().unwrap_or_default(), document) {
        ("", document) => document.unwrap_or_else(|_| last.into()),
        (_, Err(error)) => bail!("it is not JSON: {error}"),
        (pointer, Ok(document)) => document.pointer(pointer).cloned().unwrap_or_default(),
    };
    let word = value.as_str().map(|word| word.trim().to_lowercase());
    let score = value.as_f64().or_else(|| word.as_ref()?.parse().ok());
    Ok(match (&verdict.pass, &value, word.as_deref(), score) {
        (_, Value::Null, ..) => {
            bail!("it has no value, or NaN, at `{}`", verdict.pointer.as_deref().unwrap_or_default())
        }
        (Some(pass), ..) => same(pass, &value),
        (_, Value::Bool(passed), ..) => *passed,
        (.., Some(score @ 0.0..=1.0)) => score == 1.0,
        (_, _, Some("true" | "pass" | "passed" | "ok" | "success" | "solved" | "resolved"), _) => true,
        (_, _, Some("false" | "fail" | "failed" | "failure" | "unsolved" | "unresolved"), _) => false,
        _ => bail!(
            "{} is neither a pass nor a fail; scorer.verdict takes a `pointer` and a `pass`",
            text::excerpt(value.to_string().as_bytes(), 1)
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_as_graders_write_them() {
        for (pointer, content, passed) in [
            ("", "1\n", Some(true)),
            ("", "0.0\r\n", Some(false)),
            ("", "0.5", Some(false)),
            ("", "collected 3 items\r\nPASSED\r\n\r\n", Some(true)),
            ("", "True", Some(true)),
            ("/a/b", "{\r\n \"a\": {\"b\": false}\r\n}", Some(false)),
            ("/a", "{\"a\": false}\n{\"a\": \"solved\"}\n", Some(true)),
            ("/a", r#"{"f1": NaN, "best": [-Infinity, Infinity], "log": "\udcff", "a": true}"#, Some(true)),
            ("/a", "{\"a\": NaN}", None),
            ("", "NaN", None),
            ("/a", "{\"a\": null}", None),
            ("/a", "{\"a\": tr", None),
            ("", "{\"a\": true}", None),
            ("", "87", None),
            ("", " \n", None),
        ] {
            let verdict = Verdict { pointer: Some(pointer.into()), ..Verdict::default() };
            assert_eq!(read(&verdict, content).ok(), passed, "{content}");
        }
        assert_eq!(read(&Verdict { pass: Some(100.into()), ..Verdict::default() }, "100.0"), Ok(true));
    }
}
