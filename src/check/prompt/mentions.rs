//! Finds the absolute paths in prose, Markdown or JSON. Much else starts with a slash, and is left out.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

use crate::text::is_among;

/// Directories that machines and task images keep at the root. What starts with one of them can only be a path.
const ROOTS: &str = "Users Volumes app bin boot code data etc home lib lib64 logs media mnt nix opt output outputs \
                     private project repo root run sbin scratch snap src srv testbed tmp usr var work workdir \
                     workspace workspaces";
/// What is under `/dev`, `/proc` and `/sys` depends on who looks, and when. `/path` is a placeholder, and `/api` a
/// route.
const IGNORED_ROOTS: &str = "dev proc sys path api";
const ROUTE_WORDS: &str = "get post put patch delete head endpoint endpoints route routes url urls uri request requests \
                           page redirect redirects href http curl fetch visit pointer xpath regex";
const WRITING_WORDS: &str = "write writes written create creates created save saves saved put store generate produce";
/// How many bytes before and after a path count as its context.
const CONTEXT_BYTES: usize = 120;

#[derive(Debug, PartialEq)]
pub struct Mention<'a> {
    pub path: &'a str,
    /// If the path is in quotes, the text up to the closing one, since the path may go on after a space.
    pub quoted: Option<&'a str>,
    /// Whether the sentence asks for it to be made.
    pub to_be_written: bool,
}

pub fn in_line(line: &str) -> impl Iterator<Item = Mention<'_>> {
    static PATHS: LazyLock<Regex> = LazyLock::new(|| {
        // `\n` and `\t` are how JSON ends the line or word before.
        let before = r#"(?:^|[\s"'`‘“(\[{=,|]|\\[nt]|file://|(?:^|\s)(?:\*+|_+|[0-9]?>+))"#;
        Regex::new(&format!(r"{before}((?:/[\w.@+~-]+)+/?)")).expect("the pattern is constant")
    });
    PATHS.captures_iter(line).filter_map(|found| {
        let path = found.get(1)?;
        let before = &line[line.ceil_char_boundary(path.start().saturating_sub(CONTEXT_BYTES))..path.start()];
        let after = &line[path.end()..line.floor_char_boundary(path.end() + CONTEXT_BYTES)];
        // A `**` that is never closed is a glob, and not bold type.
        if before.ends_with("**") && !after.contains("**") {
            return None;
        }
        let quote = before.chars().next_back().filter(|mark| "\"'`".contains(*mark));
        let quoted = quote.and_then(|mark| after.find(mark)).map(|rest| &line[path.start()..path.end() + rest]);
        let sentence = before.rsplit(". ").next()?.rsplit(r"\n").next()?;
        let path = certain_part(path.as_str(), before, after);
        is_path(path, sentence, after).then(|| Mention {
            path,
            quoted,
            to_be_written: has_any(sentence, WRITING_WORDS),
        })
    })
}

/// Strips the sentence's full stop, and a last name that a wildcard or a variable goes on to complete.
fn certain_part<'a>(path: &'a str, before: &str, after: &str) -> &'a str {
    let emphasised = |mark| before.ends_with(mark);
    let goes_on = after.starts_with(['$', '{', '<', '%', '[']) || after.starts_with('*') && !emphasised('*');
    let path = if goes_on { path.rsplit_once('/').map_or(path, |(dir, _)| dir) } else { path };
    let path = path.split("/...").next().unwrap_or(path);
    path.trim_end_matches(|last| matches!(last, '.' | '/') || last == '_' && emphasised('_'))
}

fn is_path(path: &str, sentence: &str, after: &str) -> bool {
    let mut names = path.split('/').skip(1);
    let Some(first) = names.next() else { return false };
    let listed = |list: &str| list.split_whitespace().any(|name| name == first);
    let is_link = sentence.ends_with("](");
    let is_request = ["GET ", "POST ", "PUT ", "PATCH ", "DELETE "].iter().any(|method| sentence.ends_with(method));
    let is_placeholder = path.contains("/path/to/") || !first.contains(char::is_alphanumeric);
    if listed(IGNORED_ROOTS) || is_link || is_request || is_placeholder {
        return false;
    }
    let is_version = first.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_route = is_version
        || has_any(sentence, ROUTE_WORDS)
        || after.split_whitespace().take(2).any(|word| has_any(word, ROUTE_WORDS));
    // One name alone is more often a slash command, and `/word/gi` is a regular expression.
    let is_deep = names.any(|name| !name.bytes().all(|letter| b"gimsu".contains(&letter)));
    listed(ROOTS)
        || is_deep && (!is_route || Path::new(path).extension().is_some_and(|kind| kind != "html") && !is_version)
}

fn has_any(text: &str, words: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphabetic()).any(|word| is_among(words, word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(line: &str) -> Vec<&str> {
        in_line(line).map(|mention| mention.path).collect()
    }

    #[test]
    fn finds_paths_however_they_are_set_off() {
        for (line, path) in [
            ("The repository is in /home/user.", "/home/user"),
            ("/testbed/", "/testbed"),
            ("see `/srv/app/main.py:12`, then", "/srv/app/main.py"),
            ("in **/opt/repo** now", "/opt/repo"),
            ("in _/opt/my_repo_ now", "/opt/my_repo"),
            (r#"{"task": "First line\n/home/user/x\nmore"}"#, "/home/user/x"),
            ("make PREFIX=/opt/tool", "/opt/tool"),
            ("open file:///home/é/notes.txt", "/home/é/notes.txt"),
            ("read /var/log/app/*.log", "/var/log/app"),
            ("under /data/run-$ID/out", "/data"),
            ("under /home/<name>/src", "/home"),
            ("in /opt/tool/.../x.py", "/opt/tool"),
            ("The code (/company/service) is old", "/company/service"),
            ("Get the list from /company/list.csv", "/company/list.csv"),
        ] {
            assert_eq!(paths(line), [path], "{line}");
        }
    }

    #[test]
    fn leaves_out_what_only_looks_like_one() {
        for line in [
            "https://example.com/home/user and git@example.com:/srv/repo",
            "src/home/x, ./tmp/x, ../tmp/x, ~/tmp/x, $HOME/tmp/x, ${ROOT}/tmp/x, $(pwd)/tmp/x, **/tmp/*.py",
            "and/or 1/2 </div> /* note */ // note / 3",
            "Type /review or /help.",
            "GET /users/42 and POST /data/upload fail, as do /api/items and /v1/models",
            "The /users/me endpoint is slow",
            "[the guide](/home/guide.md)",
            "replace /colou?r/ or /word/gi",
            "run it on /path/to/file, /some/path/to/code or /-/all 2>/dev/null",
        ] {
            assert_eq!(paths(line), [""; 0], "{line}");
        }
    }

    #[test]
    fn notes_quotes_and_requests_to_write() {
        let [read, written] = &in_line("Save time. Read '/mnt/My Files/a' and write /tmp/b").collect::<Vec<_>>()[..]
        else {
            panic!()
        };
        assert_eq!(read, &Mention { path: "/mnt/My", quoted: Some("/mnt/My Files/a"), to_be_written: false });
        assert_eq!(written, &Mention { path: "/tmp/b", quoted: None, to_be_written: true });
    }
}
