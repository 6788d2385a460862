//! What went wrong in claude-code's hooks, from the events that `--include-hook-events` prints.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use jiff::Timestamp;
use regex::Regex;
use semver::Version;
use serde::Deserialize;

use crate::text::{self, human};

/// The oldest version that was seen to take the flag.
pub const REPORTED_SINCE: Version = Version::new(2, 1, 100);
/// From here on, a hook that runs at each tool call takes longer than most calls.
const SLOW: Duration = Duration::from_secs(5);
/// The status with which a hook refuses, and which the model is told of.
const REFUSAL: i32 = 2;

#[derive(Deserialize)]
struct HookEvent {
    subtype: String,
    hook_id: String,
    hook_event: String,
    #[serde(default)]
    stderr: String,
    exit_code: Option<i32>,
    written_at: Option<Timestamp>,
}

pub fn problems(stdout: &str, _: &str) -> Vec<String> {
    let lines = stdout.lines().filter(|line| line.contains("\"hook_id\""));
    let mut started = HashMap::new();
    let mut problems = Vec::new();
    for event in lines.filter_map(|line| serde_json::from_str::<HookEvent>(line).ok()) {
        if event.subtype == "hook_started" {
            started.insert(event.hook_id, event.written_at);
        } else if event.subtype == "hook_response" {
            let start = started.get(&event.hook_id).copied().flatten();
            problems.extend(event.breakage().or_else(|| event.slowness(start?)));
        }
    }
    problems
}

impl HookEvent {
    /// Only what is missing or malformed counts: a hook may also fail because a rehearsal has no network or sockets.
    fn breakage(&self) -> Option<String> {
        static BROKEN: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?i): (command )?not found|No such file or directory|No module named|Cannot find (module|package)|bad interpreter|syntax ?error";
            Regex::new(pattern).expect("the pattern is constant")
        });
        let is_broken = |line: &&str| BROKEN.is_match(line) && !line.contains("connect");
        let line = match self.exit_code? {
            126 | 127 => self.stderr.trim().lines().last().unwrap_or_default(),
            REFUSAL if self.hook_event == "PreToolUse" => return None,
            _ => self.stderr.lines().find(is_broken)?,
        };
        Some(format!(
            "Its {} hook is broken, and the run goes on without it.\n{}",
            self.hook_event,
            text::excerpt(line.as_bytes(), 1)
        ))
    }

    fn slowness(&self, start: Timestamp) -> Option<String> {
        let took = Duration::try_from(self.written_at?.duration_since(start)).ok()?;
        let is_slow = took >= SLOW && self.hook_event.ends_with("ToolUse");
        is_slow.then(|| format!("Its {} hook holds up a tool call for {} or more.", self.hook_event, human(SLOW)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_hook_that_is_broken_or_slow_on_any_machine_is_a_problem() {
        for (event, status, stderr, seconds, wanted) in [
            ("PreToolUse", 127, "/bin/sh: 1: /guard.sh: not found\n", 0, Some("/guard.sh")),
            ("PreToolUse", 0, "guard.sh: line 2: jq: command not found\n", 0, Some("jq")),
            ("PostToolUse", 0, "", 6, Some("holds up")),
            ("Stop", 0, "", 6, None),
            ("Stop", 6, "curl: (6) Could not resolve host: example.com", 0, None),
            ("Stop", 1, "error connecting to /tmp/tmux-0/default (No such file or directory)", 0, None),
        ] {
            let printed = |subtype, second: u8| {
                json!({
                    "subtype": subtype, "hook_id": "1", "hook_event": event, "stderr": stderr, "exit_code": status,
                    "written_at": format!("2027-01-01T00:00:0{second}Z"),
                })
            };
            let found =
                problems(&format!("{}\n{}\n", printed("hook_started", 0), printed("hook_response", seconds)), "");
            assert_eq!(found.len(), usize::from(wanted.is_some()), "{stderr}: {found:?}");
            assert!(found.concat().contains(wanted.unwrap_or_default()), "{found:?}");
        }
    }
}
