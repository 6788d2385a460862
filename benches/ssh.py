"""A no-change apply of workload W over ssh, against the floor of `ssh HOST true`.

Each host is an account with a home of its own, behind one sshd on loopback, so both ends share this machine's cores.
ssh and sshd choose their own key exchange and cipher.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MIB, PREFLIGHT, SCRATCH, Env, duration, fresh_env, race, row, sh, write
from workload import Workload

HOSTS = [f"vm{number}" for number in range(200)]
UID = 60123
CACHE = ".cache/preflight"


def start_sshd(env: Env) -> subprocess.Popen[bytes]:
    here = Path(env["HOME"])
    sh("mkdir -p /run/sshd; for key in host_key key; do ssh-keygen -qt ed25519 -N '' -f $key; done", env)
    shutil.copy(here / "key.pub", "/etc/ssh/bench.pub")
    write(here / "known_hosts", "127.0.0.1 " + (here / "host_key.pub").read_text())
    client = f"HostName 127.0.0.1\nIdentityFile {here}/key\nUserKnownHostsFile {here}/known_hosts\n"
    write(here / "ssh_config", client + "".join(f"Host {host}\nUser {host}\n" for host in HOSTS))
    server = f"ListenAddress 127.0.0.1\nHostKey {here}/host_key\nAuthorizedKeysFile /etc/ssh/bench.pub\n"
    config = write(here / "sshd_config", server + "MaxStartups 200\nPidFile none\n")
    sshd = subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", config])
    sh("for _ in {1..100}; do ssh -qF ssh_config vm0 true && exit; sleep 0.1; done; exit 1", env)
    return sshd


def make_hosts(workload: Workload) -> None:
    """They share a user id, so that they can share one copy of the binary on disk."""
    SCRATCH.chmod(0o755)
    with open("/etc/passwd", "a") as passwd:
        for host in HOSTS:
            workload.seed(SCRATCH / "hosts" / host)
            passwd.write(f"{host}:*:{UID}:{UID}::{SCRATCH}/hosts/{host}:/bin/bash\n")
    subprocess.run(["chown", "-R", f"{UID}:{UID}", SCRATCH / "hosts"], check=True)


def apply(count: int) -> str:
    hosts = write(SCRATCH / f"{count}.hosts", "\n".join(HOSTS[:count]))
    return f"{PREFLIGHT} apply -p ./w.toml --offline --ssh-config ssh_config --hosts {hosts}"


def floor(count: int) -> str:
    ssh = "ssh -nF ssh_config"
    return f"{ssh} vm0 true" if count == 1 else f"xargs -a {SCRATCH}/{count}.hosts -P {count} -I HOST {ssh} HOST true"


def watch(command: str, env: Env) -> tuple[float, float, float]:
    """Seconds, the peak MiB of preflight, and the same with its ssh processes, whose shared pages count once."""

    def mebibytes(pid: str, file: str, field: str) -> float:
        try:
            return int(Path(f"/proc/{pid}/{file}").read_text().split(field)[1].split()[0]) / 1024
        except (OSError, IndexError):
            return 0

    started, alone, together = time.monotonic(), 0.0, 0.0
    words = ["timeout", "600", *command.split()]
    with subprocess.Popen(words, env=env, cwd=env["HOME"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            for pid in children(str(process.pid)):
                alone = max(alone, mebibytes(pid, "status", "VmHWM:"))
                ssh = sum(mebibytes(child, "smaps_rollup", "\nPss:") for child in children(pid))
                together = max(together, alone + ssh)
            time.sleep(0.1)
    assert process.returncode == 0
    return time.monotonic() - started, alone, together


def children(pid: str) -> list[str]:
    try:
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return []


def bytes_sent(env: Env) -> int:
    """All that one apply sends to a host, ssh's own bytes included, as a relay between the two counts it."""
    with socket.create_server(("127.0.0.1", 0)) as relay, ThreadPoolExecutor() as pool:
        relay.settimeout(60)
        port = f"Port {relay.getsockname()[1]}\nHostKeyAlias 127.0.0.1\n"
        write(Path(env["HOME"]) / "relayed", port + Path(env["HOME"], "ssh_config").read_text())
        applied = pool.submit(sh, apply(1).replace(" ssh_config ", " relayed "), env)
        with relay.accept()[0] as client, socket.create_connection(("127.0.0.1", 22)) as server:
            back = pool.submit(carry, server, client)
            sent = carry(client, server)
            back.result()
        applied.result()
    return sent


def carry(source: socket.socket, sink: socket.socket) -> int:
    """Passes bytes on until either end closes, and returns their number."""
    count = 0
    source.settimeout(600)
    with contextlib.suppress(OSError):
        while piece := source.recv(1 << 16):
            count += len(piece)
            sink.sendall(piece)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
    return count


def compare(measure: str, count: int, env: Env, runs: int, goal: float | None, prepare: str | None = None) -> None:
    times = race({"apply": apply(count), "floor": floor(count)}, env, runs=runs, prepare=prepare)
    detail = f"{duration(times['apply'])} against {duration(times['floor'])}"
    row(measure, detail, times["apply"] / times["floor"], at_most=goal)


def main() -> None:
    env, workload, homes = fresh_env("here"), Workload(), SCRATCH / "hosts"
    workload.write_profile(Path(env["HOME"]))
    make_hosts(workload)
    sshd = start_sshd(env)
    try:
        sh(apply(1), env)
        forget = f"rm -rf {homes}/vm0/{CACHE}"
        compare("ssh: first contact", 1, env, 2, None, prepare=forget)
        sh(forget, env)
        detail = f"the binary has {PREFLIGHT.stat().st_size / MIB:.1f} MiB"
        row("ssh: first contact, MiB sent", detail, bytes_sent(env) / MIB, at_most=15)
        sh(apply(1), env)
        compare("ssh: no-change apply of W, 1 host", 1, env, runs=8, goal=1.15)

        for host in HOSTS[1:]:
            subprocess.run(["cp", "-al", homes / "vm0/.cache", homes / host], check=True)
        took, alone, together = watch(apply(len(HOSTS)), env)
        for host in HOSTS:
            workload.verify(homes / host)
        detail = f"{duration(took)}; preflight alone takes {alone:.0f} MiB"
        row("ssh: first apply of W, 200 hosts, MiB here with ssh's", detail, together, at_most=100)

        os.sync()
        compare("ssh: no-change apply of W, 20 hosts", 20, env, runs=2, goal=1.25)
        assert "Changed nothing" in sh(apply(20), env)
    finally:
        sshd.terminate()


if __name__ == "__main__":
    main()
