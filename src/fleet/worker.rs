//! The worker's side of the protocol. One thread does the task; the main one keeps time, and never touches a disk.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    Task, WorkerResponse,
    protocol::{HEARTBEAT_INTERVAL, WorkerMessage},
    request::{self, json_line},
    shutdown,
};
use crate::{
    Error, Result, bail,
    check::Scratch,
    host::{background::Background, command::orphans, progress, sandbox, sys, watch},
    text::{self, secret},
};

/// The pool of checks has this long to deal with a hung disk itself, which it does in more detail.
const MARGIN: Duration = Duration::from_millis(1500);

/// Reads a request from standard input, and responds on standard output.
pub fn serve<T: Task>() -> Result<()> {
    // It was started as /proc/self/exe, which is what `ps` would call it.
    let _ = nix::sys::prctl::set_name(c"preflight");
    // Whoever waits for the other end of one of these to close would wait for a stuck worker too.
    sys::close_inherited();
    orphans::adopt();
    let response =
        perform::<T>(|| Some(WorkerResponse::hung(watch::overdue(MARGIN).first()?, progress::close_changes())));
    shutdown::request();
    Scratch::remove_all(Duration::from_millis(500));
    match response.transpose() {
        Some(Err(error)) if progress::close_changes() => respond::<T>(Err(error.after_changes())),
        Some(response) => respond::<T>(response),
        None => {}
    }
    Ok(())
}

/// As [`serve`], for a task that must not touch a real machine. It needs no deadline and no clearing up of its own,
/// since its caller ends the whole sandbox.
pub fn serve_in_sandbox<T: Task>() -> Result<()> {
    if !sandbox::is_inside() {
        bail!("this would change the real machine, so it runs only inside a throwaway copy");
    }
    if let Some(response) = perform::<T>(|| None).transpose() {
        respond::<T>(response);
    }
    Ok(())
}

/// Does the task on another thread, and sends heartbeats until it ends or `give_up` has a response in its place.
/// Returns `None` if the caller has gone, or if the task panicked, whose report on standard error says it all.
fn perform<T: Task>(
    give_up: impl Fn() -> Option<WorkerResponse<T::Detail>>,
) -> Result<Option<WorkerResponse<T::Detail>>> {
    let (request, task) = request::receive::<T>(&mut io::stdin().lock())?;
    // Profiles and configurations are parsed by recursion, within limits that assume a main thread's stack.
    let work = Background::spawn_with(thread::Builder::new().stack_size(8 << 20), move || task.perform(request))?;
    let mut last_heartbeat = Instant::now();
    let mut last_activity = None;
    // Work that ends before the first heartbeat shows no progress at all.
    let mut wait = HEARTBEAT_INTERVAL;
    loop {
        match work.poll(wait) {
            Ok(Some(response)) => return response.map(Some),
            Ok(None) => {}
            Err(_) => return Ok(None),
        }
        wait = HEARTBEAT_INTERVAL / 4;
        if let Some(response) = give_up() {
            return Ok(Some(response));
        }
        let activity = progress::take().or_else(|| last_activity.clone());
        if activity != last_activity || last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL {
            send(&WorkerMessage::<()>::Heartbeat(activity.as_deref().map(text::safe)));
            last_heartbeat = Instant::now();
            last_activity = activity;
        }
        if !T::READS_INPUT && caller_has_gone() {
            return Ok(None);
        }
    }
}

/// After the request, the caller sends only empty lines, until it closes the stream.
fn caller_has_gone() -> bool {
    let stdin = io::stdin();
    let waiting = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
    waiting && nix::unistd::read(&stdin, &mut [0; 4096]).unwrap_or(0) == 0
}

fn respond<T: Task>(response: Result<WorkerResponse<T::Detail>>) {
    let response = response.map_err(|error| Error { message: secret::redact(&error.message), ..error });
    send(&WorkerMessage::Done(Box::new(response)));
}

fn send<D: serde::Serialize>(message: &WorkerMessage<D>) {
    let line = json_line(message).or_else(|error| json_line(&WorkerMessage::<D>::Done(Box::new(Err(error)))));
    let _ = io::stdout().lock().write_all(&line.unwrap_or_default());
}
