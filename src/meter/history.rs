//! The agents' own records of their sessions. A session that is resumed or forked prints a total that includes its
//! earlier runs (codex 0.142 and 0.177, claude-code 2.1.358), and only its record tells this call's share.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use glob::Pattern;
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};

use super::{ByModel, Usage};
use crate::host::{
    Env,
    fs::{self, OFlags},
};

pub struct History {
    codex: PathBuf,
    claude: PathBuf,
    /// When the call started.
    since: Timestamp,
}

/// What a session of claude's had used before this call.
pub(super) enum Earlier {
    Nothing,
    Used(ByModel),
    /// A fork inherits its total, and does not record it.
    Unrecorded,
}

/// What the record of a thread of codex's says of this call.
pub(super) struct CodexRecord {
    pub used: u64,
    /// The thread's running total after each request.
    pub totals: Vec<u64>,
}

impl History {
    /// To be made before the call starts.
    pub fn from_now(env: &Env) -> Self {
        let folder = |variable, usual| env.non_empty(variable).map_or_else(|| env.home().join(usual), PathBuf::from);
        Self {
            codex: folder("CODEX_HOME", ".codex"),
            claude: folder("CLAUDE_CONFIG_DIR", ".claude"),
            since: Timestamp::now(),
        }
    }

    /// Returns what codex's `thread` has used in this call, even in a turn that failed, for which it prints no usage.
    /// Returns `None` if this call has written nothing to such a record.
    pub(super) fn codex_record(&self, thread: &str, count_cached: bool) -> Option<CodexRecord> {
        #[derive(Deserialize)]
        struct Line {
            timestamp: Timestamp,
            payload: Payload,
        }
        #[derive(Deserialize)]
        struct Payload {
            info: Option<Count>,
        }
        #[derive(Deserialize)]
        struct Count {
            total_token_usage: Usage,
            last_token_usage: Usage,
        }
        let mut before = None;
        let mut totals = Vec::new();
        let mut is_current = false;
        for Line { timestamp, payload: Payload { info } } in records(&self.codex, "sessions/*/*/*/rollout-*-", thread) {
            is_current |= timestamp >= self.since;
            let Some(info) = info else { continue };
            let total = info.total_token_usage.tokens(count_cached);
            if timestamp < self.since {
                before = Some(total);
            } else {
                before.get_or_insert(total.saturating_sub(info.last_token_usage.tokens(count_cached)));
                totals.push(total);
            }
        }
        let used = totals.last().map_or(0, |after| after.saturating_sub(before.unwrap_or(0)));
        is_current.then_some(CodexRecord { used, totals })
    }

    pub(super) fn earlier_in_claude(&self, session: &str) -> Earlier {
        /// Each run ends with a line that has its total, and no time.
        #[derive(Deserialize)]
        struct Line {
            timestamp: Option<Timestamp>,
            #[serde(rename = "modelUsage")]
            total: Option<ByModel>,
        }
        let (mut earlier, mut began) = (Earlier::Nothing, false);
        for Line { timestamp, total } in records(&self.claude, "projects/*/", session) {
            match (timestamp, total) {
                (_, Some(total)) if !began => earlier = Earlier::Used(total),
                (Some(time), _) if time >= self.since => began = true,
                (Some(_), _) if matches!(earlier, Earlier::Nothing) => earlier = Earlier::Unrecorded,
                _ => {}
            }
        }
        if began { earlier } else { Earlier::Nothing }
    }
}

/// The lines of this shape in the record of session `id`. The pattern `place` leads up to that id.
fn records<T: DeserializeOwned>(folder: &Path, place: &str, id: &str) -> impl Iterator<Item = T> + use<T> {
    let pattern = format!("{}/{place}{id}.jsonl", Pattern::escape(&folder.to_string_lossy()));
    let is_uuid = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let paths = is_uuid.then(|| glob::glob(&pattern).ok()).flatten().into_iter().flatten().flatten();
    let file =
        paths.filter(|path| path.is_file()).find_map(|path| fs::open(&path, OFlags::RDONLY | OFlags::NONBLOCK).ok());
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}
