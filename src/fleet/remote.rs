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
    Supplied, Task, WorkerRequest, WorkerResponse,
    hosts::{Host, HostResult},
    progress::FleetProgress,
    push::{Pushed, Pusher},
    request::EncodedRequest,
    ssh::{RemoteHost, SshClient, SshOptions, with_host},
};
use crate::{
    Error, Result,
    error::ErrorContext,
    host::Env,
    profile::{Resolved, Selection},
};

/// Each host's response, in the hosts' order. An error is one that no host could have escaped, such as a bad profile.
/// After Ctrl-C, the hosts that had finished keep their responses.
pub fn remote<T: Task>(
    hosts: Vec<Host>,
    options: SshOptions,
    request: WorkerRequest,
    task: &T,
) -> Result<Vec<HostResult<T::Detail>>> {
    // Each host holds several descriptors while it is worked on.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let parallel = usize::from(options.parallel);
    let request = self_contained(request)?;
    let fanout = Rc::new(Fanout {
        request: EncodedRequest::new(&request, task)?,
        pusher: if options.push { Some(Pusher::new(&request)?) } else { None },
        in_flight: vec![Cell::new(false); hosts.len()],
        progress: RefCell::new(FleetProgress::new(hosts.len())),
        client: SshClient::new(options)?,
    });
    let interrupted = Error::new("interrupted before this host was done").hint("run the same command again");
    let mut results: Vec<_> = hosts
        .iter()
        .map(|host| HostResult { host: host.destination.clone(), response: Err(interrupted.clone()) })
        .collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context(|| "cannot start")?;
    LocalSet::new().block_on(&runtime, async {
        let listen = |kind| signal(kind).context(|| "cannot listen for signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let mut waiting = hosts.into_iter().enumerate();
        let mut running = JoinSet::new();
        loop {
            for (index, host) in waiting.by_ref().take(parallel - running.len()) {
                let fanout = fanout.clone();
                running.spawn_local(async move { (index, fanout.run::<T>(index, &host).await) });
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

/// Reads the profile and its secrets here. With none named, each host uses the one last applied there.
fn self_contained(mut request: WorkerRequest) -> Result<WorkerRequest> {
    let Some(reference) = &request.selection.reference else {
        request.selection.typed_beside_profile = Selection::is_beside_profile();
        return Ok(request);
    };
    let resolved = Resolved::load(reference, &request.selection.vars)?;
    let secrets = resolved.profile.read_secrets(&Env::current())?;
    Ok(WorkerRequest { supplied: Some(Supplied { resolved, secrets }), ..request })
}

struct Fanout {
    request: EncodedRequest,
    pusher: Option<Pusher>,
    /// For each host, whether a worker there may have taken a request that changes it, and has not responded.
    in_flight: Vec<Cell<bool>>,
    client: SshClient,
    progress: RefCell<FleetProgress>,
}

impl Fanout {
    async fn run<T: Task>(&self, index: usize, Host { destination, vars }: &Host) -> Result<WorkerResponse<T::Detail>> {
        let work = async |host: &RemoteHost| {
            let pushed = match &self.pusher {
                Some(pusher) => pusher.push(host, vars).await?,
                None => Pushed::default(),
            };
            let mut response = host.perform(&self.request.for_host(vars, pushed.closure.as_ref())?).await?;
            response.changes.notes.extend(pushed.note);
            Ok(response)
        };
        let progress = |activity: &str| self.progress.borrow_mut().show(destination, activity);
        let response = with_host(&self.client, destination, &progress, &self.in_flight[index], work).await;
        self.progress.borrow_mut().finish(destination);
        response
    }
}
