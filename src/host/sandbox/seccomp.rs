//! Has the kernel pause chosen system calls and show them to a listener, as seccomp_unotify(2) describes.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use nix::{
    errno::Errno,
    libc::{self, c_long, seccomp_data, seccomp_notif, seccomp_notif_resp, sock_filter},
};

/// The `AUDIT_ARCH_*` of this processor: 64 bits, little-endian, and its ELF machine.
const ARCH: u32 = 0xC000_0000 | if cfg!(target_arch = "x86_64") { libc::EM_X86_64 } else { libc::EM_AARCH64 } as u32;

pub struct Listener(OwnedFd);

/// A system call that waits for [`Listener::resume`].
pub struct PausedCall {
    id: u64,
    pub thread: i32,
    /// `None` for a program of another architecture, whose calls have other numbers.
    pub number: Option<c_long>,
    pub arguments: [u64; 6],
}

impl Listener {
    /// Listens to these calls of the calling thread, and of every process that it starts. Another thread must answer
    /// them. It needs CAP_SYS_ADMIN in the user namespace.
    pub fn install(calls: &[c_long]) -> io::Result<Self> {
        let mut filter = filter(calls);
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // Linux 5.7 brought the second flag. Before 5.5 a paused call cannot be resumed, so such a kernel must refuse.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
            | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH
            | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the kernel copies the program, which outlives the call, and returns a descriptor that is ours alone.
        let listener = unsafe {
            let made = Errno::result(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))?;
            OwnedFd::from_raw_fd(made as i32)
        };
        // From Linux 6.6 on, this wakes the listener on the caller's processor, which is several times quicker.
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: this request takes a number, and touches no memory.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self(listener))
    }

    /// Waits for the next call.
    pub fn next(&self) -> io::Result<PausedCall> {
        loop {
            // SAFETY: a `seccomp_notif` is plain data, and this request writes one, which must be zeroed beforehand.
            let (result, call) = unsafe {
                let mut call: seccomp_notif = std::mem::zeroed();
                (libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call), call)
            };
            match Errno::result(result) {
                // A signal has ended the call before we saw it.
                Err(Errno::ENOENT | Errno::EINTR) => continue,
                result => result?,
            };
            let number = (call.data.arch == ARCH).then_some(call.data.nr.into());
            return Ok(PausedCall { id: call.id, thread: call.pid as i32, number, arguments: call.data.args });
        }
    }

    /// Lets a call go ahead. Returns false if it was no longer waiting, since its thread was interrupted or killed.
    pub fn resume(&self, call: PausedCall) -> bool {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let response = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`, which outlives the call.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) == 0 }
    }
}

/// Returns a BPF program that pauses `calls`, and every call of another architecture.
fn filter(calls: &[c_long]) -> Vec<sock_filter> {
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let skip_if = |value| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, 1, 0);
    let skip_unless = |value| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, 0, 1);
    let decide = |action| instruction(libc::BPF_RET, action, 0, 0);
    let pause = decide(libc::SECCOMP_RET_USER_NOTIF);

    let mut program =
        vec![load(offset_of!(seccomp_data, arch)), skip_if(ARCH), pause, load(offset_of!(seccomp_data, nr))];
    program.extend(calls.iter().flat_map(|&number| [skip_unless(number as u32), pause]));
    // io_uring opens files with no system call to see. Programs do without it, since Docker refuses it too.
    let missing = decide(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    program.extend([skip_unless(libc::SYS_io_uring_setup as u32), missing, decide(libc::SECCOMP_RET_ALLOW)]);
    program
}
