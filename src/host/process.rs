//! Processes, through `/proc`.
//!
//! `cmdline` and `environ` are left alone: reading them blocks while a process is stuck in a page fault, and they may
//! hold secrets.

#![expect(clippy::disallowed_methods, reason = "it opens only the kernel's files under /proc")]

use std::{
    collections::BTreeSet,
    fmt, fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    time::{ClockId, clock_gettime},
    unistd::{Pid, getpid},
};
use procfs::{
    FromRead, Lock, Locks,
    net::TcpState,
    process::{FDInfo, FDPermissions, Schedstat, Stat, StatFlags, Status, Syscall},
};

/// The id of this boot.
pub static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into());

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    /// As `ps` shows it: `R`, `S`, `D`, `T`, `Z` and so on.
    pub state: char,
    pub threads: u32,
    /// Clock ticks from boot to its start. With `pid`, it tells a process from a later one of the same number.
    pub started: u64,
}

impl Process {
    /// A thread's id works too.
    pub fn find(pid: i32) -> Option<Self> {
        let stat: Stat = parse(pid, &format!("task/{pid}/stat"))?;
        let threads = stat.num_threads as u32;
        Some(Self { pid, parent: stat.ppid, name: stat.comm, state: stat.state, threads, started: stat.starttime })
    }

    /// `None` if `/proc` is not mounted.
    pub fn current() -> Option<Self> {
        Self::find(getpid().as_raw())
    }

    /// This process, its parent, and so on, as far as they can be seen.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        // Ids that are reused during the walk could form a loop.
        std::iter::successors(Some(self), |process| Self::find(process.parent)).take(4096)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        numbered("/proc").filter_map(Self::find)
    }

    /// Whether it has not ended. A process whose first thread has ended shows as a zombie while the others run.
    pub fn is_running(&self) -> bool {
        self.state != 'Z' || self.threads > 1
    }

    /// How long ago it started.
    pub fn age(&self) -> Duration {
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default();
        uptime.saturating_sub(Duration::from_millis(self.started * 1000 / procfs::ticks_per_second()))
    }

    /// Each of its threads, as a process of its own.
    pub fn tasks(&self) -> Vec<Self> {
        match self.threads {
            ..=1 => vec![self.clone()],
            _ => numbered(format!("/proc/{}/task", self.pid)).filter_map(Self::find).collect(),
        }
    }

    /// Where a link such as `cwd`, `exe` or `fd/0` points.
    pub fn link(&self, name: &str) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/{name}", self.pid)).ok()
    }

    /// Its open descriptors, and where each points. procfs would garble a path that is not UTF-8.
    pub fn descriptors(&self) -> impl Iterator<Item = (i32, PathBuf)> {
        numbered(format!("/proc/{}/fd", self.pid))
            .filter_map(|number| Some((number, self.link(&format!("fd/{number}"))?)))
    }

    /// Whether it has this pipe, as [`link`](Self::link) names it, open for reading.
    pub fn reads(&self, pipe: &Path) -> bool {
        let readable = |fd| FDInfo::from_raw_fd(self.pid, fd).is_ok_and(|fd| fd.mode().contains(FDPermissions::READ));
        pipe.is_relative() && self.descriptors().any(|(number, file)| file == pipe && readable(number))
    }

    /// Whether it has run no program since it was forked, like a subshell.
    pub fn is_bare_fork(&self) -> bool {
        parse::<Stat>(self.pid, "stat").is_some_and(|stat| stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
    }

    pub fn status(&self) -> Option<Status> {
        parse(self.pid, "status")
    }

    /// How much it has written, with all its threads and the children that it has collected.
    pub fn bytes_written(&self) -> Option<u64> {
        self.io_counter("io", "wchar: ")
    }

    /// How much this one thread has read.
    pub fn bytes_read_by_thread(&self) -> Option<u64> {
        self.io_counter(&format!("task/{}/io", self.pid), "rchar: ")
    }

    /// procfs refuses gVisor's version of the file, which misspells one counter.
    fn io_counter(&self, file: &str, label: &str) -> Option<u64> {
        self.entry(file)?.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
    }

    /// The far ends of its TCP connections, made or being made.
    pub fn peers(&self) -> BTreeSet<SocketAddr> {
        let open: BTreeSet<_> = self.descriptors().map(|(_, file)| file).collect();
        let has_socket = open.iter().any(|file| file.to_string_lossy().starts_with("socket:"));
        if !has_socket {
            return BTreeSet::new();
        }
        let Ok(process) = procfs::process::Process::new(self.pid) else { return BTreeSet::new() };
        let connections = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
        connections
            .filter(|tcp| matches!(tcp.state, TcpState::Established | TcpState::SynSent))
            .filter(|tcp| open.contains(&socket_link(tcp.inode)))
            .map(|tcp| SocketAddr::new(tcp.remote_address.ip().to_canonical(), tcp.remote_address.port()))
            .collect()
    }

    /// One of its files in `/proc`, such as `fdinfo/0`, as text.
    pub fn entry(&self, name: &str) -> Option<String> {
        entry(self.pid, name)
    }

    /// The kernel function that it sleeps in.
    pub fn kernel_wait(&self) -> Option<String> {
        self.entry("wchan").filter(|name| !name.is_empty() && name != "0")
    }

    /// The number and arguments of the system call that it is blocked in. Only root and its ancestors may ask.
    pub fn system_call(&self) -> Option<(i64, [u64; 6])> {
        match parse(self.pid, "syscall")? {
            Syscall::Blocked { syscall_number: number @ 0.., argument_registers, .. } => {
                Some((number, argument_registers))
            }
            _ => None,
        }
    }

    /// The file that its system call is blocked on, whether the call names it by descriptor or by path.
    pub fn blocked_on(&self) -> Option<PathBuf> {
        let (_, [first, second, ..]) = self.system_call()?;
        let named = |dir: PathBuf, address: u64| Some(dir.join(self.string_at(address)?));
        match first as u32 as i32 {
            nix::libc::AT_FDCWD => self.link("cwd").map(|cwd| named(cwd.clone(), second).unwrap_or(cwd)),
            _ if first < 1 << 20 => self.link(&format!("fd/{first}")),
            _ => named(self.link("cwd")?, first),
        }
    }

    // A call that takes a path has already copied it, so the page is there.
    fn string_at(&self, address: u64) -> Option<PathBuf> {
        let memory = PathBuf::from(format!("/proc/{}/mem", self.pid));
        let path = super::watch::on("a read", &memory, || path_in_memory(self.pid, address)).ok()??;
        (!path.to_str()?.contains(char::is_control)).then_some(path)
    }
}

/// Reads the path that a thread has passed to a system call. `None` if there is none at that address.
pub fn path_in_memory(thread: i32, address: u64) -> io::Result<Option<PathBuf>> {
    use std::os::unix::{ffi::OsStrExt, fs::FileExt};
    let memory = fs::File::open(format!("/proc/{thread}/mem"))?;
    let mut bytes = [0; nix::libc::PATH_MAX as usize];
    // The read stops short at the first page that is not mapped.
    let length = memory.read_at(&mut bytes, address).unwrap_or(0);
    let end = memchr::memchr(0, &bytes[..length]).filter(|&end| end > 0);
    Ok(end.map(|end| std::ffi::OsStr::from_bytes(&bytes[..end]).into()))
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", self.name, self.pid)
    }
}

fn entry(pid: i32, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).ok()?).into_owned())
}

/// procfs's own readers refuse a whole file for one byte that is not UTF-8, and a process may give itself any name.
fn parse<T: FromRead>(pid: i32, name: &str) -> Option<T> {
    T::from_read(entry(pid, name)?.as_bytes()).ok()
}

/// Whether a process below this one holds the socket at `client`, which is connected to `server` on this machine.
pub fn is_descendants_socket(client: SocketAddr, server: SocketAddr) -> bool {
    let is = |found: SocketAddr, wanted: SocketAddr| {
        (found.ip().to_canonical(), found.port()) == (wanted.ip(), wanted.port())
    };
    let mut connections =
        [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|table| table().unwrap_or_default());
    let found =
        connections.find(|tcp| tcp.inode != 0 && is(tcp.local_address, client) && is(tcp.remote_address, server));
    let Some(socket) = found.map(|tcp| socket_link(tcp.inode)) else { return false };
    let mut below = descendants(getpid().as_raw()).into_iter().filter_map(Process::find);
    below.any(|process| process.descriptors().any(|(_, file)| file == socket))
}

/// What a descriptor of the socket with this inode links to.
pub fn socket_link(inode: u64) -> PathBuf {
    format!("socket:[{inode}]").into()
}

/// The file locks that are held on this machine.
pub fn locks() -> io::Result<Vec<Lock>> {
    let table = fs::read_to_string("/proc/locks")?;
    // procfs does not tell a waiter, marked `->`, from a holder, and one odd line would cost it the whole table.
    let held = table.lines().filter(|line| !line.contains("->"));
    Ok(held.filter_map(|line| Locks::from_read(line.as_bytes()).ok()).flat_map(|locks| locks.0).collect())
}

fn numbered(dir: impl AsRef<Path>) -> impl Iterator<Item = i32> {
    fs::read_dir(dir).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn children(pid: i32) -> Vec<i32> {
    // The list is an option of the kernel's build; without it, every process must be asked for its parent.
    if !Path::new("/proc/thread-self/children").exists() {
        return Process::all().filter(|process| process.parent == pid).map(|process| process.pid).collect();
    }
    let lists = numbered(format!("/proc/{pid}/task")).filter_map(|task| entry(pid, &format!("task/{task}/children")));
    lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// Every process below `pid`, parents before their children.
pub fn descendants(pid: i32) -> Vec<i32> {
    let mut found = children(pid);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

/// How a process was started.
#[cfg(feature = "cli")]
pub struct Invocation {
    pub args: Vec<String>,
    pub env: super::Env,
}

/// The invocations of `pid` and of the processes below it, each parent before its children.
#[cfg(feature = "cli")]
pub fn invocations(pid: i32) -> Vec<Invocation> {
    let invocation = |pid| {
        let args = entry(pid, "cmdline")?.split_terminator('\0').map(String::from).collect();
        let mut env = super::Env::default();
        env.extend(entry(pid, "environ").unwrap_or_default().split('\0').filter_map(|pair| pair.split_once('=')));
        Some(Invocation { args, env })
    };
    [pid].into_iter().chain(descendants(pid)).filter_map(invocation).collect()
}

/// The longest that `pid`, or a process below it, has been ready to run and waited for a free core.
/// Zero on a kernel that does not count this.
pub fn time_queued(pid: i32) -> Duration {
    let nanoseconds = |pid| Some(parse::<Schedstat>(pid, "schedstat")?.run_delay);
    let longest = descendants(pid).into_iter().chain([pid]).filter_map(nanoseconds).max();
    Duration::from_nanos(longest.unwrap_or(0))
}

/// Kills every process below `pid`, and waits for none. They are stopped first, so that none forks out of reach.
pub fn kill_descendants(pid: i32) {
    let mut stopped = BTreeSet::new();
    for _ in 0..100 {
        let new: Vec<_> = descendants(pid).into_iter().filter(|&pid| stopped.insert(pid)).collect();
        if new.is_empty() {
            break;
        }
        for pid in new {
            signal(pid, Signal::SIGSTOP);
        }
    }
    for pid in stopped {
        signal(pid, Signal::SIGKILL);
    }
}

/// Kills a child of ours that has not been reaped, and all below it.
pub fn kill_tree(pid: i32) {
    signal(pid, Signal::SIGSTOP);
    kill_descendants(pid);
    signal(pid, Signal::SIGKILL);
}

/// Sends a signal to a process that may have gone already.
pub fn signal(pid: i32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid), signal);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_brackets_spaces_and_bytes_that_are_not_text() {
        let observe = || {
            nix::sys::prctl::set_name(c"a) R (b:\xff").unwrap();
            let thread = Process::find(nix::unistd::gettid().as_raw()).unwrap();
            assert_eq!(thread.name, "a) R (b:\u{fffd}");
            assert_eq!(thread.status().unwrap().ruid, nix::unistd::getuid().as_raw());
            assert_eq!(thread.ancestors().nth(1).unwrap().pid, nix::unistd::getppid().as_raw());
        };
        std::thread::spawn(observe).join().unwrap();
    }
}
