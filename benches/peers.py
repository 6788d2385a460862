"""Workload W and its multiples, for preflight and its peers in turn. `benches/install-peers` installs them.

Set PEERS to choose, as in PEERS=bash,ansible. ansible is left out otherwise, since it takes many minutes.
"""

import os
import statistics
from pathlib import Path

import recipes
from harness import SCRATCH, TOOLS, duration, fresh_env, peak_memory, race, row, sh, write
from workload import Workload

PEERS = (os.environ.get("PEERS") or "bash,chezmoi,mise,goss,pyinfra").split(",")
SLOW = {"pyinfra", "ansible"}
MEASURES = ["first apply", "check", "no-change apply"]

# The old home is moved aside, since ext4 without a journal is slow to make files where many were just deleted.
# The sync keeps one run's unwritten data off the next one's bill.
RESET = (
    'here=${0%/*}; find ~ -mindepth 1 -prune -exec mv -t "$(mktemp -dp $here)" {} +; cp -a $here/seed/. ~; sync -f ~'
)


class Entrant:
    def __init__(self, name: str, scale: int) -> None:
        self.name, self.workload = name, Workload(scale)
        self.env, folder = fresh_env(f"{name}-{scale}"), SCRATCH / f"{name}-{scale}-recipe"
        self.home = Path(self.env["HOME"])
        cook: recipes.Cook = getattr(recipes, name)
        self.recipe = cook(self.workload, folder, self.home)
        self.env |= {"PATH": f"{self.env['PATH']}:{TOOLS}/peers/bin", **self.recipe.env}
        self.workload.seed(folder / "seed")
        self.reset = f"sh {write(folder / 'reset', RESET)}"
        self.times: dict[str, list[float]] = {measure: [] for measure in MEASURES}
        # A tool that only checks is given a home that preflight has made.
        self.make = self.recipe.apply or recipes.preflight(self.workload, folder, self.home).apply
        if name not in SLOW:
            sh(f"{self.reset}; ! {self.recipe.check} >/dev/null 2>&1 || exit 1", self.env)

    def run(self) -> None:
        def time(measure: str, command: str | None, runs: int, prepare: str | None = None) -> None:
            if command:
                runs, warm = (1, False) if self.name in SLOW else (runs, True)
                self.times[measure] += race({"it": command}, self.env, runs, 1, prepare, warm=warm).values()
                self.workload.verify(self.home)

        time("first apply", self.recipe.apply, 3, self.reset)
        if not self.recipe.apply:
            sh(f'{self.make}; printf %s "{recipes.exports(self.workload)}" >>.profile', self.env)
        time("check", self.recipe.check, 7)
        time("no-change apply", self.recipe.apply, 7)

    def seconds(self, measure: str) -> float:
        return statistics.median(self.times[measure])


def contest(names: list[str], scale: int) -> list[Entrant]:
    entrants = [Entrant(name, scale) for name in names]
    for turn in range(3):
        for entrant in entrants:
            if turn == 0 or entrant.name not in SLOW:
                entrant.run()
    return entrants


def against(label: str, measure: str, ours: Entrant, peers: list[Entrant], goal: float) -> None:
    timed = sorted((peer.seconds(measure), peer.name) for peer in peers if peer.times[measure])
    if timed:
        detail = f"{duration(ours.seconds(measure))}; " + ", ".join(f"{name} {duration(took)}" for took, name in timed)
        row(label, detail, ours.seconds(measure) / timed[0][0], at_most=goal)


for scale, size in [(1, "W"), (10, "10 W")]:
    ours, *peers = contest(["preflight", *PEERS], scale)
    for measure, goal in [("check", 1), ("no-change apply", 0.5)]:
        against(f"{measure.capitalize()}, {size} ÷ the fastest peer", measure, ours, peers, goal)
    syncing = [peer for peer in peers if peer.recipe.syncs]
    against(f"First apply, {size} ÷ the fastest peer that syncs", "first apply", ours, syncing, 0.5)
    against(f"First apply, {size} ÷ the fastest peer", "first apply", ours, peers, 1)
    if scale == 1:
        row("Peak memory at W, MiB", "parent and worker", peak_memory(ours.recipe.check.split(), ours.env), at_most=15)

(huge,) = contest(["preflight"], 100)
for measure in MEASURES:
    many, few = huge.seconds(measure), ours.seconds(measure)
    row(f"{measure.capitalize()}, 100 W ÷ 10 W", f"{duration(many)} ÷ {duration(few)}", many / few, at_most=12)
