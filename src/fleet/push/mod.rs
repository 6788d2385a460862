//! `apply --push`: gives each host the archives that it lacks, before its apply.

mod tasks;

use std::{collections::HashMap, fs::File};

use serde::Serialize;
pub use tasks::{Gather, Need, Receive, Resolve, Survey};
use tokio::sync::{Mutex, OnceCell};

use super::{
    Nothing, Task, WorkerRequest, WorkerResponse, local,
    request::{Attachment, EncodedRequest, json_line},
    ssh::RemoteHost,
};
use crate::{
    Error, Result, bail,
    check::CheckOptions,
    error::ErrorContext,
    host::{Env, progress::bytes_of},
    profile::{Closure, Tools},
    store::{Store, transfer::Download},
    text,
};

/// What the hosts that have one profile share.
pub struct PushRequest {
    survey: EncodedRequest,
    /// `None` if no profile was named. A host never chooses which tools this machine resolves, since a resolver may
    /// run a package's code.
    tools: Option<Tools>,
}

/// What all the hosts of one push share.
pub struct Pusher {
    /// For the workers that need no profile.
    plain: WorkerRequest,
    resolved: Answers<Closure>,
    gathered: Answers<Vec<Download>>,
    /// Keeps `gc` from removing this machine's downloads before they are sent.
    store_lock: OnceCell<File>,
}

/// The outcome of each task that a worker has done here, by the task's hash. Hosts that are alike ask the same.
type Answers<D> = Mutex<HashMap<String, Result<D>>>;

/// What a host was given.
#[derive(Default)]
pub struct Pushed {
    /// The closure that was chosen for it, if it had none.
    pub closure: Option<Closure>,
    /// For its report.
    pub note: Option<String>,
}

impl PushRequest {
    pub fn new(request: &WorkerRequest) -> Result<Self> {
        let mut survey = request.clone();
        if let Some(supplied) = &mut survey.supplied {
            // They may be large, and have no bearing on the tools.
            supplied.resolved.profile.files.clear();
            supplied.resolved.unfilled = None;
        }

        Ok(Self {
            survey: EncodedRequest::new(&survey, &Survey)?,
            tools: request.supplied.as_ref().map(|supplied| supplied.resolved.profile.store_tools()),
        })
    }
}

impl Pusher {
    pub fn new(offline: bool) -> Self {
        let options = CheckOptions { offline, ..CheckOptions::default() };
        Self {
            plain: WorkerRequest { options, ..WorkerRequest::default() },
            resolved: Answers::default(),
            gathered: Answers::default(),
            store_lock: OnceCell::new(),
        }
    }

    pub async fn push(&self, host: &RemoteHost<'_>, request: &PushRequest, vars: &impl Serialize) -> Result<Pushed> {
        let survey =
            async |closure: Option<&Closure>| detail(host.perform(&request.survey.for_host(vars, closure)?).await?);
        let mut pushed = Pushed::default();
        let mut need = survey(None).await?;
        if let Need::Closure { platform, kept } = need {
            let tools = request.tools.clone().ok_or_else(|| {
                Error::new("no lock pins the tools of the profile that was last applied on the host")
                    .hint("name the profile with -p, so that their versions can be chosen here")
            })?;
            let closure = self.perform_here(&self.resolved, &Resolve { tools, platform, kept }, host).await;
            pushed.closure = Some(closure.map_err(|error| error.at("cannot choose the host's tools here"))?);
            need = survey(pushed.closure.as_ref()).await?;
        }
        match need {
            Need::Nothing => {}
            Need::Closure { .. } => bail!("the host did not take the tools that were chosen for it"),
            Need::Archives(gather) => {
                let downloads = self.perform_here(&self.gathered, &gather, host).await;
                let downloads = downloads.map_err(|error| error.at("cannot fetch the host's tools here"))?;
                pushed.note = Some(self.send(downloads, host).await?);
            }
        }
        Ok(pushed)
    }

    /// Has a worker on this machine do a task, unless one has done it for another host.
    async fn perform_here<T: Task<Detail: Clone>>(
        &self,
        answers: &Answers<T::Detail>,
        task: &T,
        host: &RemoteHost<'_>,
    ) -> Result<T::Detail> {
        let hold = async || {
            let holding = tokio::task::spawn_blocking(|| Store::own(&Env::current()).hold());
            holding.await.context(|| "cannot open the store")?
        };
        self.store_lock.get_or_try_init(hold).await?;
        let key = text::sha256(&json_line(task)?);
        let mut answers = answers.lock().await;
        if let Some(answer) = answers.get(&key) {
            return answer.clone();
        }
        let answer = local::perform(&self.plain, task, host.progress).await.and_then(detail);
        answers.insert(key, answer.clone());
        answer
    }

    /// Returns a sentence that says what was sent.
    async fn send(&self, downloads: Vec<Download>, host: &RemoteHost<'_>) -> Result<String> {
        let attach = |download: &Download| Attachment { path: download.path.clone(), size: download.size };
        let attachments: Vec<_> = downloads.iter().map(attach).collect();
        let size = bytes_of(attachments.iter().map(|attachment| attachment.size).sum(), 0);
        let note = format!("Pushed {}, of {size}.", text::count(attachments.len(), "archive"));
        let mut request = EncodedRequest::new(&self.plain, &Receive(downloads))?;
        request.attachments = attachments;
        detail::<Nothing>(host.perform(&request).await?)?;
        Ok(note)
    }
}

/// The steps of a push have no findings, unless their worker is stuck on a disk.
fn detail<D>(response: WorkerResponse<D>) -> Result<D> {
    match response.findings.first() {
        Some(finding) => Err(Error::new(&finding.message).at(&finding.subject)),
        None => Ok(response.detail),
    }
}
