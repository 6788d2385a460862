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
    Access, Host, HostResult,
    order::Order,
    progress::Board,
    ssh::{Client, Visit},
};
use crate::{
    Error, Result,
    engine::{Answer, Request, Supplied, Task},
    error::Doing,
    host::Env,
    profile::{Resolved, Selection},
};

/// Each host's answer, in the hosts' order. An error is one that no host could have escaped, such as a bad profile.
/// After Ctrl-C, the hosts that had finished keep their answers.
pub fn remote<T: Task>(
    hosts: Vec<Host>,
    access: Access,
    request: Request,
    task: &T,
) -> Result<Vec<HostResult<T::Detail>>> {
    // Each host holds several descriptors while it is worked on.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let parallel = access.parallel;
    let job = Rc::new(Job {
        order: Order::new(&supply(request)?, task)?,
        unanswered: vec![Cell::new(false); hosts.len()],
        board: RefCell::new(Board::new(hosts.len())),
        client: Client::new(access)?,
    });
    let interrupted = Error::new("interrupted before this host was done").hint("run the same command again");
    let mut results: Vec<_> = hosts
        .iter()
        .map(|host| HostResult { host: host.destination.clone(), answer: Err(interrupted.clone()) })
        .collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().doing(|| "cannot start")?;
    LocalSet::new().block_on(&runtime, async {
        let listen = |kind| signal(kind).doing(|| "cannot listen for signals");
        let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        let (mut waiting, mut visits) = (hosts.into_iter().enumerate(), JoinSet::new());
        loop {
            for (place, host) in waiting.by_ref().take(parallel - visits.len()) {
                let job = job.clone();
                visits.spawn_local(async move { (place, job.visit::<T>(place, &host).await) });
            }
            tokio::select! {
                done = visits.join_next() => match done.transpose().doing(|| "a host's task failed")? {
                    Some((place, answer)) => results[place].answer = answer,
                    None => break,
                },
                _ = interrupt.recv() => break,
                _ = terminate.recv() => break,
            }
        }
        visits.shutdown().await;
        for (result, unanswered) in results.iter_mut().zip(&job.unanswered) {
            if let Err(error) = &mut result.answer
                && unanswered.get()
                && T::CHANGES_HOST
            {
                *error = error.clone().after_changes();
            }
        }
        Ok(results)
    })
}

/// Reads the profile and its secrets here. With none named, each host uses the one last applied there.
fn supply(mut request: Request) -> Result<Request> {
    let Some(reference) = &request.selection.reference else {
        request.selection.typed_beside_profile = Selection::is_beside_profile();
        return Ok(request);
    };
    let resolved = Resolved::load(reference, &request.selection.vars)?;
    let secrets = resolved.profile.read_secrets(&Env::current())?;
    Ok(Request { supplied: Some(Supplied { resolved, secrets }), ..request })
}

struct Job {
    order: Order,
    /// For each host, whether a worker there may have taken the order and has not answered.
    unanswered: Vec<Cell<bool>>,
    client: Client,
    board: RefCell<Board>,
}

impl Job {
    async fn visit<T: Task>(&self, place: usize, Host { destination, vars }: &Host) -> Result<Answer<T::Detail>> {
        let order = self.order.for_host(vars)?;
        let progress = |activity: &str| self.board.borrow_mut().show(destination, activity);
        let answer = Visit::pay(&self.client, destination, &order, &progress, &self.unanswered[place]).await;
        self.board.borrow_mut().finish(destination);
        answer
    }
}
