//! The agents' own transcripts. A session that is resumed or forked prints a total that includes its earlier runs, and
//! only its transcript tells this call's share.

use jiff::Timestamp;

use crate::{
    host::Env,
    trace::{Event, JsonObject, Tokens, Transcripts, Usage, input},
};

pub struct History {
    env: Env,
    /// When the call started.
    pub(super) since: Timestamp,
}

/// What a session's transcript says of this call.
#[derive(Default)]
pub struct SessionHistory {
    /// The session's total before this call, if that is recorded.
    pub before: Option<Tokens>,
    /// Whether any record is older than this call. A fork inherits a total that it does not record.
    pub has_past: bool,
    /// The running totals that this call recorded.
    pub totals: Vec<Tokens>,
}

impl SessionHistory {
    pub fn used(&self) -> Tokens {
        self.totals.last().map_or_else(Tokens::default, |after| after.since(self.before.unwrap_or_default()))
    }
}

impl History {
    /// Must be called before the call starts.
    pub fn from_now(env: &Env) -> Self {
        Self { env: env.clone(), since: Timestamp::now() }
    }

    /// Returns `None` unless there is a transcript of `session` to which this call has written.
    pub(super) fn of(&self, transcripts: &Transcripts, session: &str) -> Option<SessionHistory> {
        let index = transcripts.index(&(transcripts.home)(&self.env, &self.env.home()));
        let path = index.find(session)?;
        let mut reader = (transcripts.reader)();
        let mut found = SessionHistory::default();
        // Whether any record of this call has been read, and whether the one that is being read is older.
        let mut began = false;
        let mut is_past = true;
        let mut note = |event: Event| match event {
            Event::Time(None) => is_past = !began,
            Event::Time(Some(time)) => {
                is_past = time < self.since;
                began |= !is_past;
                found.has_past |= is_past;
            }
            Event::Usage(Usage::Recorded { total, .. }) if is_past => found.before = Some(total),
            Event::Usage(Usage::Recorded { total, last }) => {
                found.before = found.before.or(last.map(|last| total.since(last)));
                found.totals.push(total);
            }
            _ => {}
        };
        let mut read = |_, line: &str| {
            if let Some((record, body)) = JsonObject::parse_with_body(line, reader.body_key()) {
                reader.read(&record, &body, &mut note);
            }
            true
        };
        input::records(input::open(path).ok()?, &mut read).ok()?;
        began.then_some(found)
    }
}
