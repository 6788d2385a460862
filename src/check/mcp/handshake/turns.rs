//! Agents take turns to start their servers. A run starts one agent's servers together, and so each is timed beside
//! those and no others.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::profile::AgentName;

/// A server that is still starting after this long is taken to wait for something other than a core.
const MAX_TURN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Turns {
    current: Mutex<Option<Turn>>,
    ended: Condvar,
}

struct Turn {
    agent: AgentName,
    /// Also tells this turn from any other.
    deadline: Instant,
    starting: usize,
}

impl Turns {
    /// Runs `start` in the turn of `agent`.
    pub fn take<T>(&self, agent: AgentName, start: impl FnOnce() -> T) -> T {
        let deadline = self.join(agent);
        let started = start();
        let mut current = self.current.lock();
        if let Some(turn) = current.as_mut().filter(|turn| turn.deadline == deadline) {
            turn.starting -= 1;
            if turn.starting == 0 {
                *current = None;
                self.ended.notify_all();
            }
        }
        started
    }

    /// Waits for the agent's turn, and returns its deadline.
    fn join(&self, agent: AgentName) -> Instant {
        let mut current = self.current.lock();
        loop {
            match current.as_mut() {
                Some(turn) if turn.agent == agent => {
                    turn.starting += 1;
                    return turn.deadline;
                }
                Some(&mut Turn { deadline, .. }) if Instant::now() < deadline => {
                    self.ended.wait_until(&mut current, deadline);
                }
                _ => *current = Some(Turn { agent, deadline: Instant::now() + MAX_TURN, starting: 0 }),
            }
        }
    }
}
