//! Servers that hand each call to a program on their PATH.

use super::{Cure, Lack, running::RunningServer};
use crate::{
    agent::Server,
    check::{Context, mcp::start_failure},
    profile::AgentName,
};

/// A server's package, and its program.
const KNOWN: [(&str, &str); 1] = [("mcp-server-kubernetes", "kubectl")];

/// A word in a server's name, and the program that it most likely wraps. Some bring their own copy.
const NAMED_AFTER: [(&str, &str); 16] = [
    ("adb", "adb"),
    ("ast-grep", "ast-grep"),
    ("ffmpeg", "ffmpeg"),
    ("gdb", "gdb"),
    ("git", "git"),
    ("graphviz", "dot"),
    ("kubectl", "kubectl"),
    ("libreoffice", "soffice"),
    ("nmap", "nmap"),
    ("pandoc", "pandoc"),
    ("ripgrep", "rg"),
    ("semgrep", "semgrep"),
    ("tesseract", "tesseract"),
    ("tmux", "tmux"),
    ("xcodebuildmcp", "xcodebuild"),
    ("yt-dlp", "yt-dlp"),
];

pub fn lack(cx: &Context, server: &Server, running: &RunningServer) -> Option<Lack> {
    let known = KNOWN.into_iter().find(|(package, _)| running.is(package)).map(|(_, program)| program);
    let program = known.or_else(|| wrapped_agent(running)).or_else(|| named_after(running))?;
    if running.env.which(program, running.dir).is_some() {
        return None;
    }
    let missing = start_failure::missing(cx, server, format!("`{program}`"), program, None);
    let cure = missing.path.map_or_else(|| Cure::Advice(format!("install {program}")), Cure::Path);
    Some(Lack { cause: missing.message, is_certain: known.is_some(), cure })
}

fn wrapped_agent(running: &RunningServer) -> Option<&'static str> {
    let mut agents = AgentName::ALL.into_iter().map(AgentName::as_str);
    agents.find(|agent| running.is(&format!("{agent}-mcp-tool")))
}

fn named_after(running: &RunningServer) -> Option<&'static str> {
    let names = running.names().map(str::to_ascii_lowercase).filter(|name| name.contains("mcp"));
    let names: Vec<_> = names.map(|name| format!("-{}-", name.replace(['_', '@', '.', '='], "-"))).collect();
    let is_in_a_name = |word: &str| names.iter().any(|name| name.contains(&format!("-{word}-")));
    NAMED_AFTER.into_iter().find(|(word, _)| is_in_a_name(word)).map(|(_, program)| program)
}
