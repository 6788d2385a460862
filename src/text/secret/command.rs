//! The secrets among a command's words.

use super::names::{self, Kind};

/// Flags that take `USER:PASSWORD`, as curl's do.
const LOGIN_FLAGS: [&str; 5] = ["-u", "--user", "-U", "--proxy-user", "--auth"];
/// A short flag that takes a password, with the word after which it does. mysql's `-pPASSWORD` is one word.
const PASSWORD_FLAGS: [(&str, &str); 3] = [("sshpass", "-p"), ("login", "-p"), ("redis-cli", "-a")];
/// How many times a script inside a word, or a value inside a value, is looked into.
const DEEPEST: usize = 4;

pub(super) fn secrets_in(words: &[&str]) -> Vec<String> {
    search(words, DEEPEST)
}

fn search(words: &[&str], depth: usize) -> Vec<String> {
    let mut secrets = Vec::new();
    let mut password_flag = None;
    let mut is_mysql = false;
    let mut previous = "";
    for &word in words {
        let found = match word.strip_prefix("-p") {
            Some(password) if is_mysql => names::secret_in("password", password),
            _ if password_flag.take_if(|flag| *flag == previous).is_some() => names::secret_in("password", word),
            _ => after_flag(previous, word).or_else(|| assigned(word)),
        };
        secrets.extend(found.map(str::to_owned));
        if takes_script(previous) && depth > 0 {
            let script = shlex::split(word).unwrap_or_default();
            secrets.extend(search(&Vec::from_iter(script.iter().map(String::as_str)), depth - 1));
        }
        let program = word.rsplit('/').next().unwrap_or(word);
        is_mysql |= program.starts_with("mysql") || program.starts_with("mariadb");
        if let Some((_, flag)) = PASSWORD_FLAGS.iter().find(|(after, _)| *after == program) {
            password_flag = Some(*flag);
        }
        previous = word;
    }
    secrets
}

/// `-c`, alone or after other letters, as in `bash -lc`.
fn takes_script(flag: &str) -> bool {
    flag.strip_prefix('-').is_some_and(|letters| letters.ends_with('c') && letters.chars().all(char::is_lowercase))
}

/// `--api-key VALUE`, or `-u USER:PASSWORD`.
fn after_flag<'a>(flag: &str, value: &'a str) -> Option<&'a str> {
    if !flag.starts_with('-') || flag.contains(['=', ' ']) || value.starts_with("--") {
        return None;
    }
    // One dash starts another flag, or now and then a key.
    if value.starts_with('-') && value.len() < super::known::DISTINCTIVE {
        return None;
    }
    password_after(flag, value).or_else(|| names::secret_in(flag, value))
}

/// The password in `USER:PASSWORD`, if `flag` takes that. docker's `-u 1000:1000` and `-u node:node` name a group.
pub(super) fn password_after<'a>(flag: &str, login: &'a str) -> Option<&'a str> {
    if !LOGIN_FLAGS.contains(&flag) {
        return None;
    }
    match login.split_once(':')? {
        (_, rest) if rest.starts_with("//") => None,
        // Some services take a key as the user, with no password.
        (key, "") => names::could_be(Kind::Possible, key).then_some(key),
        (user, password) => (password != user && names::could_be(Kind::Token, password)).then_some(password),
    }
}

/// `--api-key=VALUE`, `TOKEN=VALUE` or `X-Api-Key: VALUE`, also behind another name, as in `--env=TOKEN=VALUE`.
fn assigned(mut word: &str) -> Option<&str> {
    for _ in 0..DEEPEST {
        let (name, value) = word.split_once(['=', ':'])?;
        if name.contains(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c)) {
            return None;
        }
        // A prompt may start with a word and a colon, as in "auth: mend the login".
        let is_header = word[name.len()..].starts_with(':');
        let secret = password_after(name, value).or_else(|| names::secret_in(name, value));
        match secret {
            Some(secret) if is_header && secret.contains(' ') && !name.eq_ignore_ascii_case("cookie") => return None,
            Some(secret) => return Some(secret),
            None => word = value,
        }
    }
    None
}
