//! Whether the browser that a server launches at its first call can start.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use super::{Lack, running::RunningServer};
use crate::{
    check::{Cache, Context},
    host::{
        Command,
        fs::{self, OFlags},
    },
    text,
};

/// Where Playwright and Puppeteer alike look for a browser that the system has installed.
const CHANNELS: [(&str, &str); 7] = [
    ("chrome", "opt/google/chrome/chrome"),
    ("chrome-beta", "opt/google/chrome-beta/chrome"),
    ("chrome-dev", "opt/google/chrome-unstable/chrome"),
    ("chrome-canary", "opt/google/chrome-canary/chrome"),
    ("msedge", "opt/microsoft/msedge/msedge"),
    ("msedge-beta", "opt/microsoft/msedge-beta/msedge"),
    ("msedge-dev", "opt/microsoft/msedge-dev/msedge"),
];

pub struct Browser {
    pub place: Place,
    /// How to install it.
    pub install: String,
    /// How to run it without a window, if the server would open one.
    pub headless_advice: Option<&'static str>,
    /// How to turn Chrome's sandbox off, if the server leaves it on.
    pub sandbox_advice: Option<&'static str>,
}

pub enum Place {
    Channel(String),
    /// A program that the server's settings name.
    Named(String),
    /// A directory, and the pattern of the program in it.
    Downloaded(PathBuf, String),
}

impl Browser {
    pub fn lack(self, cx: &Context, server: &RunningServer) -> Option<Lack> {
        let program = match self.find(cx, server)? {
            Ok(program) => program,
            Err(place) => {
                let cause = format!("its browser is not installed, at {}.", cx.show(&place));
                return Some(Lack::new(cause, self.install));
            }
        };
        if let Some(said) = start_error(cx, server, &program) {
            let cause = format!("its browser, {}, cannot start.\n{said}", cx.show(&program));
            return Some(Lack::new(cause, "install what it lacks, as `npx playwright install-deps` does"));
        }
        // A script may pass the flag itself.
        if let Some(advice) = self.sandbox_advice.filter(|_| cx.launch.user.is_root() && is_binary(&program)) {
            return Some(Lack::new("as root, Chrome does not start with its sandbox on.", advice));
        }
        let has_display = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| server.env.non_empty(name).is_some());
        let advice = self.headless_advice.filter(|_| !has_display)?;
        // A server may look for the display of a session, and a model may ask for no window.
        Some(Lack { is_certain: false, ..Lack::new("it opens a window, and gets no DISPLAY for an X server.", advice) })
    }

    /// The program, or else where it is missing. `None` for a channel that is not known.
    fn find(&self, cx: &Context, server: &RunningServer) -> Option<Result<PathBuf, PathBuf>> {
        let path = match &self.place {
            Place::Channel(channel) => cx.launch.system_dir(CHANNELS.iter().find(|(name, _)| name == channel)?.1),
            Place::Named(path) => server.dir.join(path),
            Place::Downloaded(dir, pattern) => {
                let found = fs::glob::glob(dir, pattern, false).ok()?.files.pop_last();
                return Some(found.ok_or_else(|| dir.join(pattern.split('/').next().unwrap_or_default())));
            }
        };
        Some(if fs::is_file(&path) == Ok(true) { Ok(path) } else { Err(path) })
    }
}

/// What a browser of Chrome's kind says if it cannot even print its version, as for want of a library.
fn start_error(cx: &Context, server: &RunningServer, program: &Path) -> Option<String> {
    static ERRORS: Cache<Option<String>, PathBuf> = Cache::new();
    let name = program.file_name()?.to_str()?;
    let is_chrome = ["chrom", "msedge", "headless_shell"].iter().any(|part| name.contains(part));
    if !is_chrome || cx.launch.is_in_work_tree(program) && !cx.launch.workspace_named {
        return None;
    }
    let env = server.env.clone().belonging_to(&cx.launch.actor);
    let ask = || match Command::new(program, &env).arg("--version").run() {
        Ok(output) if output.ok() || output.timed_out() => None,
        Ok(output) => Some(format!("It {}. {}", output.exit, text::error_excerpt(&output.stderr, 2))),
        Err(error) => Some(text::sentence(&error.message)),
    };
    cx.cached(&ERRORS, program.into(), ask).clone()
}

fn is_binary(program: &Path) -> bool {
    let mut magic = [0; 4];
    let read = || fs::open(program, OFlags::RDONLY | OFlags::NONBLOCK)?.read_exact(&mut magic);
    fs::attempt("read", "a read", program, read).is_ok() && magic == *b"\x7fELF"
}
