//! Seeded runs of the rule from arbitrary stored states, with crashes and clock jumps, against the bounds that
//! `docs/quota.md` states.

use std::{collections::HashMap, num::NonZeroU64};

use fastrand::Rng;

use super::*;

const SECOND: Micros = 1_000_000;
const CLIENTS: usize = 8;
const POLL_INTERVAL: Micros = 15 * SECOND;
/// Of a lease and of a place in the queue.
const TTL: Micros = 4 * POLL_INTERVAL;
const MAX_CALL: Micros = 2 * MINUTE;
const MAX_HOLD: Micros = MINUTE;

#[test]
fn waits_and_tokens_stay_within_their_bounds() {
    let mut seen = Observed::default();
    for seed in 0..250 {
        let mut world = World::new(seed);
        while world.seen.operations < 4200 {
            world.step();
        }
        for kind in TokenKind::ALL {
            world.check_tokens(kind);
        }
        seen.add(&world.seen);
    }
    println!("{seen:?}");
    assert!(seen.operations > 1_000_000);
    assert!(
        [seen.oversized, seen.nested, seen.relayed, seen.refused, seen.cold, seen.crashes, seen.jumps]
            .iter()
            .all(|&count| count > 1000),
        "{seen:?}"
    );
}

#[derive(Debug, Default)]
struct Observed {
    operations: u64,
    oversized: u64,
    nested: u64,
    relayed: u64,
    refused: u64,
    cold: u64,
    crashes: u64,
    jumps: u64,
}

impl Observed {
    fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.oversized += other.oversized;
        self.nested += other.nested;
        self.relayed += other.relayed;
        self.refused += other.refused;
        self.cold += other.cold;
        self.crashes += other.crashes;
        self.jumps += other.jumps;
    }
}

#[derive(Clone)]
enum Client {
    Idle,
    /// `due` is the time by which it must have been admitted, unless its `deadline` came first.
    Waiting {
        call: Call,
        due: Micros,
        deadline: Micros,
        jumps: u64,
    },
    Running {
        id: LeaseId,
        nested: bool,
        until: Micros,
        renewed: Micros,
    },
}

struct World {
    seed: u64,
    rng: Rng,
    limits: Limits,
    state: State,
    /// True time, which the clients' timers follow.
    time: Micros,
    /// The store's clock, which jumps.
    clock: Micros,
    /// The sum of the forward steps of the store's clock.
    forward: Micros,
    /// The clock has jumped since this time, so a lease or a place may have lapsed under a live client.
    last_jump: Micros,
    clients: Vec<(Micros, Client)>,
    /// When each call went, on the `forward` scale, and what it counts for.
    admissions: Vec<(Micros, TokenCounts)>,
    /// Where each call is in `admissions`.
    admission_of: HashMap<LeaseId, usize>,
    seen: Observed,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let window = rng.u64(SECOND..=MINUTE);
        let mut tokens = ByKind::default();
        while tokens == ByKind::default() {
            tokens =
                ByKind::from_fn(|_| NonZeroU64::new(rng.choice([0, 0, 0, 0, 1, 7, 1000, 120_000, 1 << 40]).unwrap()));
        }
        let limits = Limits {
            tokens,
            requests: NonZeroU64::new(rng.choice([0, 0, 1, 20]).unwrap()),
            concurrency: rng.choice([None, Some(1), Some(3)]).unwrap(),
            estimate: rng.bool().then(|| extreme(&mut rng).max(1)),
            window,
            max_debt: window * rng.u64(1..=4),
        };
        let (state, clients) = (arbitrary(&mut rng), vec![(0, Client::Idle); CLIENTS]);
        let (clock, seen) = (1 << 50, Observed::default());
        Self {
            seed,
            rng,
            limits,
            state,
            time: 0,
            clock,
            forward: 0,
            last_jump: 0,
            clients,
            admissions: Vec::new(),
            admission_of: HashMap::new(),
            seen,
        }
    }

    /// The longest that the first waiter can wait: for a slot, which a call nested in its holder may have inherited
    /// and a crash may keep for a lease's time, and then for the budget.
    fn turn(&self) -> Micros {
        2 * (MAX_CALL + TTL) + self.limits.max_debt.max(MAX_HOLD) + 2 * POLL_INTERVAL
    }

    fn apply(&mut self, operation: Operation) -> Outcome {
        self.seen.operations += 1;
        if self.seen.operations.is_multiple_of(97) {
            self.state = serde_json::from_slice(&serde_json::to_vec(&self.state).unwrap()).unwrap();
        }
        self.state.apply(&operation, self.clock)
    }

    fn step(&mut self) {
        let index = (0..CLIENTS).min_by_key(|&index| self.clients[index].0).unwrap();
        let (wake, client) = self.clients[index].clone();
        let elapsed = wake - self.time;
        (self.time, self.clock, self.forward) = (wake, self.clock + elapsed, self.forward + elapsed);
        if self.rng.u32(..400) == 0 {
            self.jump();
        }
        let (sleep, client) = match client {
            Client::Idle => (0, self.arrive()),
            _ if self.rng.u32(..100) == 0 => {
                self.seen.crashes += 1;
                (POLL_INTERVAL, Client::Idle)
            }
            Client::Waiting { .. } => self.ask(client),
            Client::Running { id, nested, until, .. } if until > self.time => {
                assert_eq!(self.apply(Operation::Renew(vec![id])), Outcome::DONE, "seed {}", self.seed);
                (POLL_INTERVAL.min(until - self.time), Client::Running { id, nested, until, renewed: self.time })
            }
            Client::Running { id, .. } => self.finish(id),
        };
        self.clients[index] = (self.time + sleep, client);
    }

    fn jump(&mut self) {
        let size = self.rng.choice([SECOND, MINUTE, HOUR, 1000 * HOUR]).unwrap();
        if self.rng.bool() {
            self.clock -= size;
        } else {
            (self.clock, self.forward) = (self.clock + size, self.forward + size);
        }
        self.last_jump = self.time;
        self.seen.jumps += 1;
    }

    fn size(&mut self) -> TokenCounts {
        ByKind::from_fn(|kind| {
            let budget = self.limits.tokens[kind].map_or(1000, u64::from);
            if self.rng.u32(..8) == 0 { extreme(&mut self.rng) } else { self.rng.u64(..=budget) / self.rng.u64(1..4) }
        })
    }

    fn weight(&mut self) -> f64 {
        self.rng.choice([0.0, 1.0, 1.0, 2.5, 1000.0]).unwrap()
    }

    fn arrive(&mut self) -> Client {
        let parent = match self.clients[self.rng.usize(..CLIENTS)].1 {
            Client::Running { id, nested: false, .. } if self.rng.bool() => Some(id),
            _ => None,
        };
        let tokens = (self.rng.u32(..4) > 0).then(|| self.size());
        let is_relayed = tokens.is_some() && self.rng.u32(..4) == 0;
        let call = Call {
            id: LeaseId(self.rng.u64(..)),
            holder: Holder { pid: 1, host: None, followed: None },
            tokens,
            inside: parent.into_iter().collect(),
            ttl: TTL,
            weight: is_relayed.then(|| self.weight()),
        };
        // What the stored state left behind counts for an hour at most.
        let ahead = self.clients.iter().filter(|(_, client)| matches!(client, Client::Waiting { .. })).count() as u64;
        let due = self.time.max(HOUR) + (ahead + 1) * self.turn();
        let deadline = if self.rng.u32(..4) == 0 { self.time + self.rng.u64(..2 * MINUTE) } else { Micros::MAX };
        Client::Waiting { call, due, deadline, jumps: self.seen.jumps }
    }

    fn ask(&mut self, client: Client) -> (Micros, Client) {
        let Client::Waiting { call, due, deadline, jumps } = &client else { unreachable!() };
        let late = due + (self.seen.jumps - jumps) * self.turn();
        assert!(self.time <= late.min(*deadline), "seed {}: {call:?} still waits in {:#?}", self.seed, self.state);
        let queue_ttl = (self.time < *deadline).then_some(TTL);
        if call.weight.is_some() {
            self.note_relayed(call);
        }
        match self.apply(Operation::Acquire { limits: self.limits, call: call.clone(), queue_ttl }) {
            Outcome::Admitted { reserved } => {
                self.check_slots();
                let counted = self.limits.within_budget(reserved);
                let is_oversized = counted != self.limits.counted(reserved);
                self.check_cold_start();
                assert!(call.tokens.is_some() || !is_oversized, "seed {}", self.seed);
                let (nested, until) =
                    (!call.inside.is_empty(), self.time + self.rng.u64(..MAX_CALL) / self.rng.u64(1..30));
                self.seen.oversized += u64::from(is_oversized);
                self.seen.nested += u64::from(nested);
                self.admission_of.insert(call.id, self.admissions.len());
                self.admissions.push((self.forward, counted));
                (0, Client::Running { id: call.id, nested, until, renewed: self.time })
            }
            Outcome::Wait(wait) if queue_ttl.is_some() => {
                (wait.expected.map_or(POLL_INTERVAL, micros).min(POLL_INTERVAL).min(deadline - self.time), client)
            }
            _ => {
                self.seen.refused += 1;
                (POLL_INTERVAL, Client::Idle)
            }
        }
    }

    /// The call around a relayed request gives up its reservation, and so counts for nothing.
    fn note_relayed(&mut self, call: &Call) {
        self.seen.relayed += 1;
        for outer in self.state.leases.iter().filter(|lease| call.inside.contains(&lease.id())) {
            self.admissions[self.admission_of[&outer.id()]].1 = TokenCounts::default();
        }
    }

    fn finish(&mut self, id: LeaseId) -> (Micros, Client) {
        if self.rng.u32(..30) == 0 {
            let time = self.rng.u64(..MAX_HOLD);
            self.apply(Operation::Hold(time));
        }
        // In some worlds no call ever reports its usage, so the quota stays cold.
        let reports = !self.seed.is_multiple_of(8) && self.rng.u32(..5) > 0;
        let used = reports.then(|| self.size());
        let end = match used {
            Some(tokens) if self.rng.u32(..4) == 0 => Operation::SettleCost { id, tokens, requests: self.weight() },
            _ => Operation::End { id, used },
        };
        assert_eq!(self.apply(end), Outcome::DONE, "seed {}", self.seed);
        if let Some(used) = used {
            let counted = &mut self.admissions[self.admission_of[&id]].1;
            *counted = ByKind::from_fn(|kind| counted[kind].min(used[kind]));
        }
        (self.rng.u64(..3 * self.limits.window), Client::Idle)
    }

    /// Counts by the clients' own knowledge: those that run outside any other, and have renewed since the last jump.
    fn check_slots(&self) {
        let Some(limit) = self.limits.concurrency else { return };
        let newest = self.state.leases.last().unwrap();
        let running = self.clients.iter().filter(
            |(_, client)| matches!(client, Client::Running { nested: false, renewed, .. } if *renewed > self.last_jump),
        );
        assert!(newest.lender.is_some() || running.count() < limit as usize, "seed {}", self.seed);
    }

    fn check_cold_start(&mut self) {
        let (newest, others) = self.state.leases.split_last().unwrap();
        if self.state.is_cold() && newest.entry.call.tokens.is_none() && newest.lender.is_none() {
            self.seen.cold += 1;
            let mut running = others.iter().filter(|lease| lease.entry.is_live());
            assert!(running.all(|lease| lease.entry.call.tokens.is_some()), "seed {}", self.seed);
        }
    }

    /// Over every span from one admission to another: tokens ≤ budget × (1 + span / window).
    fn check_tokens(&self, kind: TokenKind) {
        let Some(budget) = self.limits.tokens[kind] else { return };
        let budget = i128::from(budget.get());
        let window = i128::from(self.limits.window);
        // In tokens times microseconds, the most by which a span that ends here exceeds its refill.
        let (mut excess, mut before) = (0, 0);
        for &(time, tokens) in &self.admissions {
            excess = (excess - budget * i128::from(time - before)).max(0) + i128::from(tokens[kind]) * window;
            before = time;
            assert!(excess <= budget * (window + 1), "seed {}: too many tokens of {kind:?} at {time}", self.seed);
        }
    }
}

fn extreme(rng: &mut Rng) -> u64 {
    let any = rng.u64(..) >> rng.u32(..64);
    rng.choice([0, 1, u64::MAX, any, any]).unwrap()
}

/// Any state that the stored format can hold.
fn arbitrary(rng: &mut Rng) -> State {
    fn amount(rng: &mut Rng) -> f64 {
        extreme(rng) as f64 * rng.choice([1.0, 1.0, -1.0, 1e280, 1e-300]).unwrap()
    }
    fn amounts(rng: &mut Rng) -> ByKind<f64> {
        ByKind::from_fn(|_| amount(rng))
    }
    fn counts(rng: &mut Rng) -> TokenCounts {
        ByKind::from_fn(|_| extreme(rng))
    }
    fn entry(rng: &mut Rng) -> CallState {
        let holder = Holder { pid: rng.i32(..), host: None, followed: None };
        let (id, inside) = (LeaseId(rng.u64(..4)), vec![LeaseId(rng.u64(..4))]);
        let weight = rng.bool().then(|| amount(rng));
        let call = Call { id, holder, tokens: Some(counts(rng)), inside, ttl: extreme(rng), weight };
        CallState { call, age: extreme(rng), silence: extreme(rng) }
    }
    fn lease(rng: &mut Rng) -> Lease {
        let lender = rng.bool().then(|| LeaseId(rng.u64(..4)));
        Lease {
            entry: entry(rng),
            lender,
            reserved: counts(rng),
            charged: amounts(rng),
            refundable: amounts(rng),
            requests_charged: amount(rng),
            requests_refundable: amount(rng),
            written_off: rng.bool(),
            paid_inside: vec![UsagePart { source: extreme(rng), tokens: counts(rng) }],
            relayed: counts(rng),
        }
    }
    State {
        stamp: extreme(rng),
        limits: Limits {
            tokens: ByKind::from_fn(|_| NonZeroU64::new(extreme(rng))),
            window: extreme(rng),
            ..Limits::default()
        },
        tokens: amounts(rng),
        requests: amount(rng),
        hold: extreme(rng),
        learned: rng.bool().then(|| Learned { tokens: counts(rng), age: extreme(rng) }),
        leases: (0..rng.u32(..6)).map(|_| lease(rng)).collect(),
        queue: (0..rng.u32(..6)).map(|_| entry(rng)).collect(),
        forgiven: extreme(rng),
        recovery: extreme(rng),
        since_reset: rng.bool().then(|| extreme(rng)),
        ..State::default()
    }
}
