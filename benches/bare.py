"""Times scripts on new copies of a bare Debian, on the real disk."""

import shutil
import subprocess
import time
from pathlib import Path

from harness import PREFLIGHT, SCRATCH, TOOLS, Env

ROOT = SCRATCH / "root"
PEERS = TOOLS / "peers/bin"
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


def timed(command: list[str], env: Env) -> float:
    subprocess.run(["sync"], check=True)
    started = time.monotonic()
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode:
        raise RuntimeError(f"{command}:\n{done.stdout}{done.stderr}")
    return time.monotonic() - started


def on_bare_root(script: str, files: list[Path]) -> float:
    """Seconds that a script takes on a copy which has the contenders' programs, and `files` in root's home."""
    shutil.rmtree(ROOT, ignore_errors=True)
    subprocess.run(["cp", "-a", TOOLS / "bare", ROOT], check=True)
    for program in (PREFLIGHT, PEERS / "bun", shutil.which("micromamba") or "micromamba"):
        shutil.copy(program, ROOT / "usr/local/bin")
    subprocess.run(["cp", "-r", *files, ROOT / "root"], check=True)
    for source, place in [(BUNDLE, "ca.pem"), ("/etc/resolv.conf", "etc"), ("/etc/hosts", "etc")]:
        shutil.copy(source, ROOT / place)
    env = {"HOME": "/root", "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin"}
    env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "MAMBA_SSL_VERIFY"), "/ca.pem")
    boot = 'cd "$0"; mount --bind . .; cd "$0"; mount --rbind /dev dev; mount -t proc none proc; pivot_root . mnt; cd; eval "$1"'
    return timed(["unshare", "--mount", "sh", "-ec", boot, str(ROOT), script], env)
