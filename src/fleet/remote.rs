//! One task on many hosts, a few at a time.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinSet, LocalSet},
};

use super::{
    Fleet, Task, WorkerResponse,
    hosts::{Host, HostResult},
    progress::FleetProgress,
    push::{PushRequest, Pushed, Pusher},
    request::EncodedRequest,
    ssh::{RemoteHost, SshClient, SshOptions, with_host},
};
use crate::{Error, Result, error::ErrorContext};

/// Each host's response, in the hosts' order. An error is one that no host could have escaped.
/// After Ctrl-C, the hosts that had finished keep their responses.
pub fn remote<T: Task>(fleet: &Fleet, options: SshOptions, task: &T) -> Result<Vec<HostResult<T::Detail>>> {
    // Each host holds several descriptors while it is worked on.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let parallel = usize::from(options.parallel);
    let hosts = &fleet.hosts;
    let encode = |(request, name)| {
        let push = if options.push { Some(PushRequest::new(request)?) } else { None };
        Ok(Job { request: EncodedRequest::new(request, task)?, push, name })
    };
    let fanout = Rc::new(Fanout {
        jobs: fleet.requests.iter().zip(fleet.distinct_names()).map(encode).collect::<Result<_>>()?,
        pusher: Pusher::new(fleet.requests.iter().any(|request| request.options.offline)),
        in_flight: vec![Cell::new(false); hosts.len()],
        progress: RefCell::new(FleetProgress::new(hosts.len())),
        client: SshClient::new(options)?,
    });
    let interrupted = Error::new("interrupted before this host was done").hint("run the same command again");
    let mut results: Vec<_> = hosts
        .iter()
        .map(|(host, _)| HostResult { host: host.destination.clone(), response: Err(interrupted.clone()) })
        .collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context(|| "cannot start")?;
    LocalSet::new().block_on(&runtime, async {
        let listen = |kind| signal(kind).context(|| "cannot listen for signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let mut waiting = hosts.iter().cloned().enumerate();
        let mut running = JoinSet::new();
        loop {
            for (index, (host, job)) in waiting.by_ref().take(parallel - running.len()) {
                let fanout = fanout.clone();
                running.spawn_local(async move { (index, fanout.run::<T>(index, &host, &fanout.jobs[job]).await) });
            }
            tokio::select! {
                done = running.join_next() => match done.transpose().context(|| "a host's task failed")? {
                    Some((index, response)) => results[index].response = response,
                    None => break,
                },
                _ = interrupt.recv() => break,
                _ = terminate.recv() => break,
            }
        }
        running.shutdown().await;
        for (result, in_flight) in results.iter_mut().zip(&fanout.in_flight) {
            if let Err(error) = &mut result.response
                && in_flight.get()
            {
                *error = error.clone().after_changes();
            }
        }
        Ok(results)
    })
}

/// What the hosts that have one profile are sent.
struct Job {
    request: EncodedRequest,
    push: Option<PushRequest>,
    /// What to call the profile, if its own name is another's too.
    name: Option<String>,
}

struct Fanout {
    jobs: Vec<Job>,
    pusher: Pusher,
    /// For each host, whether a worker there may have taken a request that changes it, and has not responded.
    in_flight: Vec<Cell<bool>>,
    client: SshClient,
    progress: RefCell<FleetProgress>,
}

impl Fanout {
    async fn run<T: Task>(&self, index: usize, host: &Host, job: &Job) -> Result<WorkerResponse<T::Detail>> {
        let Host { destination, vars, .. } = host;
        let work = async |host: &RemoteHost| {
            let pushed = match &job.push {
                Some(request) => self.pusher.push(host, request, vars).await?,
                None => Pushed::default(),
            };
            let mut response: WorkerResponse<_> =
                host.perform(&job.request.for_host(vars, pushed.closure.as_ref())?).await?;
            response.changes.notes.extend(pushed.note);
            if let (Some(profile), Some(name)) = (&mut response.profile, &job.name) {
                profile.name = name.clone();
            }
            Ok(response)
        };
        let progress = |activity: &str| self.progress.borrow_mut().show(destination, activity);
        let response = with_host(&self.client, destination, &progress, &self.in_flight[index], work).await;
        self.progress.borrow_mut().finish(destination);
        response
    }
}
