//! Proves, on a throwaway copy of the machine, that a profile settles.
//!
//! The worker starts an enclosure. In it, `trial` applies, checks, applies again and rolls back, each through a worker
//! as a user's command would. `disk` says what really moved, and `history` who moved it.

mod disk;
mod history;
mod trial;

use std::{
    io::{self, Write},
    path::PathBuf,
};

use rustix::{
    process::geteuid,
    thread::{CapabilitySet, capabilities},
};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result, bail,
    engine::{Answer, Apply, Nothing, Request, Session, Task},
    error::Doing,
    fleet::order::{self, Order},
    host::{
        self,
        command::Reply,
        enclosure::{self, Enclosure, Network},
        progress,
    },
    profile::Profile,
    text::{self, Period},
};

/// `preflight converge`, for one profile.
#[derive(Serialize, Deserialize)]
pub struct Converge {
    pub image: Option<PathBuf>,
    pub timeout: Period,
}

/// A line from inside the copy.
#[derive(Serialize, Deserialize)]
enum Word {
    Step(String),
    Done(Box<Result<Answer>>),
}

impl Task for Converge {
    const NAME: &'static str = "converge";
    type Detail = Nothing;

    fn perform(self, request: Request) -> Result<Answer> {
        let session = Session::open(request)?;
        refuse_a_copy_without_users(session.profile)?;
        let original = self.image.as_ref().map_or_else(host::name, |image| image.display().to_string());
        let enclosure = Enclosure {
            image: self.image,
            network: if session.request.terms.offline { Network::Loopback } else { Network::Kept },
            folder: std::env::current_dir().unwrap_or_default(),
            arguments: ["converge", "--inside"].map(String::from).into(),
            ..Enclosure::default()
        };
        let mut copy = enclosure.start(&session.env, self.timeout.0)?;
        Order::new(&session.self_contained(), &Apply)?.pieces().for_each(|piece| copy.send(piece));
        copy.close_input();
        let mut step = "starting".to_owned();
        loop {
            match copy.reply() {
                Reply::Line(line) => match serde_json::from_slice(&line).doing(|| "cannot understand the copy")? {
                    Word::Step(next) => step = next,
                    Word::Done(answer) => {
                        return answer.map(|answer| Answer { machine: format!("a copy of {original}"), ..answer });
                    }
                },
                Reply::Flooded => bail!("the throwaway copy said more than can be read"),
                Reply::Ended(ending) => {
                    let words = text::excerpt(copy.stderr(), 4);
                    return Err(Error::new(format!("the throwaway copy {ending}, while {step}\n{words}").trim_end()));
                }
            }
            progress::say(format!("{}: {step}", session.resolved.name));
        }
    }
}

/// A container's root falls back to a user namespace of one user, and every change of owner there would fail.
fn refuse_a_copy_without_users(profile: &Profile) -> Result<()> {
    let is_held_back = capabilities(None).is_ok_and(|held| !held.effective.contains(CapabilitySet::SYS_ADMIN));
    let needs_users = !profile.packages.apt.is_empty() || profile.run.user.as_ref().is_some_and(|user| user != "root");
    if geteuid().is_root() && is_held_back && needs_users {
        return Err(Error::new("without CAP_SYS_ADMIN a copy has only one user, and apt and `run.user` need others")
            .hint("in Docker, that takes --privileged"));
    }
    Ok(())
}

/// The part inside the copy: reads a request from standard input, and answers on standard output.
pub fn serve() -> Result<()> {
    if !enclosure::is_inside() {
        bail!("this would change the real machine, so it runs only inside a throwaway copy");
    }
    let say = |word: Word| drop(writeln!(io::stdout(), "{}", serde_json::json!(word)));
    let (request, Apply) = order::receive(&mut io::stdin().lock())?;
    let answer = trial::run(&request, |step| say(Word::Step(step.into())));
    say(Word::Done(answer.into()));
    Ok(())
}
