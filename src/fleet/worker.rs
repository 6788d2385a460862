//! The worker's side. One thread does the task; this one keeps time, and never touches a disk.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    conversation::{Event, PULSE, line},
    order::receive,
};
use crate::{
    Error, Result,
    check::Scratch,
    engine::{Answer, Task, shutdown},
    error::Doing,
    host::{command::orphans, progress, sys, watch},
    text::{self, secret},
};

/// The pool of checks has this long to deal with a hung disk itself, which it does in more detail.
const MARGIN: Duration = Duration::from_millis(1500);

/// Reads an order from standard input, answers on standard output, and exits.
pub fn serve<T: Task>() -> ! {
    let _ = nix::unistd::setsid();
    // It was started as /proc/self/exe, which is what `ps` would call it.
    let _ = nix::sys::prctl::set_name(c"preflight");
    // Whoever waits for the other end of one of these to close would wait for a stuck worker too.
    sys::close_inherited();
    orphans::adopt();
    let answer = start::<T>().map_or_else(|error| Some(Err(error)), |answer| keep_time(&answer));
    shutdown::request();
    Scratch::remove_all(Duration::from_millis(500));
    if let Some(answer) = answer {
        let answer = answer.map_err(|error| Error { message: secret::redact(&error.message), ..error });
        let answer = answer.map_err(|error| if progress::close_changes() { error.after_changes() } else { error });
        say(&Event::Done(Box::new(answer)));
    }
    std::process::exit(0)
}

fn start<T: Task>() -> Result<mpsc::Receiver<Result<Answer<T::Detail>>>> {
    let (request, task) = receive::<T>(&mut io::stdin().lock())?;
    let (sender, answer) = mpsc::channel();
    // Profiles and configurations are parsed by recursion, within limits that assume a main thread's stack.
    let thread = thread::Builder::new().stack_size(8 << 20).spawn(move || drop(sender.send(task.perform(request))));
    thread.doing(|| "cannot start a thread").map(|_| answer)
}

/// `None` if nobody is left to answer.
fn keep_time<D: Default + serde::Serialize>(answer: &mpsc::Receiver<Result<Answer<D>>>) -> Option<Result<Answer<D>>> {
    let (mut spoke, mut latest) = (Instant::now(), None);
    loop {
        match answer.recv_timeout(Duration::from_millis(100)) {
            Ok(answer) => return Some(answer),
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Some(wait) = watch::overdue(MARGIN).first() {
            return Some(Ok(Answer::hung(wait, progress::close_changes())));
        }
        let activity = progress::take().filter(|activity| Some(activity) != latest.as_ref());
        if activity.is_some() || spoke.elapsed() >= PULSE {
            (spoke, latest) = (Instant::now(), activity.or(latest));
            say(&Event::<D>::Pulse(latest.as_deref().map(text::safe)));
        }
        if caller_has_gone() {
            return None;
        }
    }
}

/// Only empty lines follow the order, and then the end.
fn caller_has_gone() -> bool {
    let stdin = io::stdin();
    let waiting = poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
    waiting && nix::unistd::read(&stdin, &mut [0; 4096]).unwrap_or(0) == 0
}

fn say<D: serde::Serialize>(event: &Event<D>) {
    let line = line(event).or_else(|error| line(&Event::<D>::Done(Box::new(Err(error)))));
    let _ = io::stdout().lock().write_all(&line.unwrap_or_default());
}
