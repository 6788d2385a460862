//! Signals, turned into bytes on a pipe that the supervisor and its parent share.

use std::{
    ffi::{c_int, c_void},
    io::{self, PipeReader, Read},
    os::fd::{AsFd, BorrowedFd, IntoRawFd},
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
    time::Duration,
};

use nix::{
    errno::Errno,
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction},
};
use rustix::fs::{OFlags, fcntl_setfl};

use crate::host::sys;

/// These ask for the run to end.
const STOPPING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
/// These mean whatever the command takes them to mean.
const PASSING: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];
/// Marks the byte of a signal that came from the keyboard.
const TYPED: u8 = 0x80;

static PIPE: AtomicI32 = AtomicI32::new(-1);
static CONTROL_C: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// It came from the keyboard, so the terminal has sent it to the command as well.
    pub typed: bool,
}

impl Caught {
    pub fn stops(self) -> bool {
        STOPPING.contains(&self.signal)
    }
}

pub struct Signals(PipeReader);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        fcntl_setfl(&writer, OFlags::NONBLOCK)?;
        PIPE.store(writer.into_raw_fd(), Relaxed);
        let action = SigAction::new(SigHandler::SigAction(handler), SaFlags::SA_RESTART, SigSet::empty());
        for signal in handled() {
            // SAFETY: `handler` uses only atomics and `write`.
            let before = unsafe { sigaction(signal, &action) }?;
            // What the caller ignores, as `nohup` does, the command must find ignored too.
            if matches!(before.handler(), SigHandler::SigIgn) && signal != Signal::SIGCHLD {
                sys::ignore_signal(signal);
            }
        }
        // The caller may have left it blocked, and a child's end would then wake nobody.
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        Ok(Self(reader))
    }

    /// Sleeps until a signal comes, a child changes state, or `timeout` has passed.
    pub fn wait(&self, timeout: Duration) -> Vec<Caught> {
        let timeout = PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], timeout);
        let mut bytes = [0; 256];
        let count = (&self.0).read(&mut bytes).unwrap_or(0);
        let decode = |byte: &u8| {
            Some(Caught { signal: Signal::try_from(i32::from(byte & !TYPED)).ok()?, typed: byte & TYPED != 0 })
        };
        bytes[..count].iter().filter_map(decode).filter(|caught| caught.signal != Signal::SIGCHLD).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn handled() -> impl Iterator<Item = Signal> {
    STOPPING.into_iter().chain(PASSING).chain([Signal::SIGCHLD])
}

/// Stops catching signals in this process.
pub fn reset() {
    handled().for_each(sys::reset_signal);
}

/// Dies of Ctrl-C if that is what `status` stands for. A shell stops its script only if it sees its child do so.
pub fn raise_control_c(status: u8) {
    if status == 128 + Signal::SIGINT as u8 && CONTROL_C.load(Relaxed) {
        sys::reset_signal(Signal::SIGINT);
        let _ = raise(Signal::SIGINT);
    }
}

extern "C" fn handler(number: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: the kernel passes a valid record to a handler that asks for one.
    let typed = matches!(number, libc::SIGINT | libc::SIGQUIT) && unsafe { (*info).si_code } == libc::SI_KERNEL;
    CONTROL_C.fetch_or(typed && number == libc::SIGINT, Relaxed);
    let byte = number as u8 | if typed { TYPED } else { 0 };
    // SAFETY: the descriptor is never closed, and the buffer is one byte long.
    unsafe { libc::write(PIPE.load(Relaxed), (&raw const byte).cast(), 1) };
    Errno::set_raw(errno);
}
