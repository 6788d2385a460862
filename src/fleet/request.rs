//! A task and its request as they are sent: a line of JSON, the profile's large contents as plain bytes, a line with
//! what is the host's own, and any attachments.

use std::{collections::BTreeMap, io::BufRead, path::PathBuf, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    Result,
    error::ErrorContext,
    fleet::{Task, WorkerRequest},
    profile::{Closure, Content},
};

pub struct EncodedRequest {
    /// The task's name.
    pub task: &'static str,
    pub changes_host: bool,
    /// A profile can hold large files, so all hosts share one copy of these.
    shared: Vec<Arc<[u8]>>,
    /// The host's variables, and the closure that is pushed to it.
    for_host: Vec<u8>,
    pub attachments: Vec<Attachment>,
}

/// A file whose bytes follow a request, for a task that [reads them](Task::READS_INPUT) as they come.
pub struct Attachment {
    pub path: PathBuf,
    pub size: u64,
}

impl EncodedRequest {
    pub fn new<T: Task>(request: &WorkerRequest, task: &T) -> Result<Self> {
        let large = request.supplied.iter().flat_map(|supplied| supplied.resolved.profile.large_contents());
        let contents: BTreeMap<_, _> = large.map(|content| (content.sha256(), &content.bytes)).collect();
        let lengths: Vec<_> = contents.values().map(|bytes| bytes.len()).collect();
        let mut shared = vec![json_line(&(request, task, lengths))?.into()];
        shared.extend(contents.into_values().cloned());
        let for_host = json_line(&(Map::new(), None::<Closure>))?;
        Ok(Self { task: T::NAME, changes_host: T::CHANGES_HOST, shared, for_host, attachments: Vec::new() })
    }

    pub fn for_host(&self, vars: &impl Serialize, pushed: Option<&Closure>) -> Result<Self> {
        Ok(Self {
            shared: self.shared.clone(),
            for_host: json_line(&(vars, pushed))?,
            attachments: Vec::new(),
            ..*self
        })
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.shared.iter().map(|piece| &**piece).chain([self.for_host.as_slice()])
    }
}

pub fn json_line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value).context(|| "cannot put a message into words")?;
    line.push(b'\n');
    Ok(line)
}

/// Reads an [`EncodedRequest`].
pub fn receive<T: Task>(input: &mut impl BufRead) -> Result<(WorkerRequest, T)> {
    let (mut request, task, lengths): (WorkerRequest, T, Vec<usize>) = next_line(input)?;
    let mut contents = BTreeMap::new();
    for length in lengths {
        let mut bytes = vec![0; length];
        input.read_exact(&mut bytes).context(|| "cannot read the request")?;
        let content = Content::from(bytes);
        contents.insert(content.sha256().to_owned(), content);
    }
    if let Some(supplied) = &mut request.supplied {
        supplied.resolved.profile.attach(|sha256| contents.get(sha256).cloned());
    }
    let (mut vars, pushed): (Map<String, Value>, Option<Closure>) = next_line(input)?;
    request.pushed = pushed;
    request.host_vars = vars.keys().filter(|name| !request.selection.vars.contains_key(*name)).cloned().collect();
    // A host's variables override the profile's, and `--var` overrides both.
    vars.append(&mut request.selection.vars);
    request.selection.vars = vars;
    Ok((request, task))
}

fn next_line<T: DeserializeOwned>(input: &mut impl BufRead) -> Result<T> {
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line).context(|| "cannot read the request")?;
    serde_json::from_slice(&line).context(|| "cannot understand the request")
}
