"""A real first boot: QEMU starts a Debian image, whose cloud-init applies a profile from our user data.

The machine has no network device, and its cloud-init knows only the NoCloud disk. The processor is emulated, so that no
support for virtualisation is needed. While it works, its clock counts a nanosecond for each instruction, so that a slow
or busy host does not run out the deadlines inside.
"""

import json
import subprocess
import time
from pathlib import Path

from harness import PREFLIGHT, SCRATCH, TOOLS, Env, duration, fresh_env, row, sh, write

IMAGE = TOOLS / "boot"

# RSA's host keys would take longer to make than the apply does.
CLOUD_CONFIG = """
datasource_list: [NoCloud]
network: {config: disabled}
locale: C.UTF-8
ssh_genkeytypes: [ed25519]
"""

PROFILE = """
run.user = "agent"
git = { name = "Agent", email = "agent@example.com" }
users.agent = { groups = ["builders"], authorized_keys = ["KEY"] }

[files]
"/etc/greeter.conf".content = "hello\\n"
"/etc/systemd/system/greeter.service".content = '''
[Service]
User=agent
RuntimeDirectory=greeter
ExecStart=sh -c 'cp /etc/greeter.conf /run/greeter/; exec sleep infinity'
[Install]
WantedBy=multi-user.target
'''
"/etc/systemd/system/last.service".content = '''
[Unit]
After=cloud-final.service
[Service]
ExecStart=sleep infinity
[Install]
WantedBy=cloud-init.target
'''

[services]
greeter.restart_on = ["/etc/greeter.conf"]
last = {}  # It cannot start until the user data has ended.
sshd = {}  # An alias.
"""

# The image's own unit. It runs once cloud-init has ended, writes to the second serial port, and turns the machine off.
EXAMINER = """[Unit]
After=cloud-final.service cloud-init.target
[Service]
Type=exec
User=root
ExecStart=sh -c 'sh -e /root/examine >/dev/ttyS1; systemctl poweroff --force --force'
StandardError=journal+console
"""

EXAMINE = """
cut -d' ' -f1 /proc/uptime
systemctl show -P ExecMainStartTimestampMonotonic cloud-final
cloud-init status
ssh -i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no agent@127.0.0.1 'echo $(id -Gn; cat /run/greeter/*)'
su agent -c 'preflight check --only service -p /etc/services.toml' >&2
preflight check --format json
"""


def make_disk(env: Env) -> Path:
    root, disk = SCRATCH / "root", SCRATCH / "disk"
    sh(f"cp -a {IMAGE} {root}; strip -o {root}/usr/local/bin/preflight {PREFLIGHT}; cp key {root}/root/", env)
    write(root / "etc/cloud/cloud.cfg.d/99-local.cfg", CLOUD_CONFIG)
    write(root / "etc/default/locale", "LANG=C.UTF-8\n")
    write(root / "etc/fstab", "/dev/vda / ext4 defaults 0 0\n")
    write(root / "etc/services.toml", 'services.greeter.restart_on = ["/etc/greeter.conf"]\n')
    write(root / "root/examine", EXAMINE)
    write(root / "etc/systemd/system/examine.service", EXAMINER + "[Install]\nWantedBy=cloud-init.target\n")
    sh(f"systemctl --quiet --root {root} enable examine; mke2fs -q -t ext4 -d {root} {disk} 8G; rm -r {root}", env)
    return disk


def make_seed(env: Env) -> Path:
    home = Path(env["HOME"])
    write(home / "machine.toml", PROFILE.replace("KEY", (home / "key.pub").read_text().strip()))
    write(home / "meta-data", "instance-id: first\nlocal-hostname: first\n")
    sh("preflight cloud-init -p ./machine.toml >user-data", env)
    sh("genisoimage -quiet -output seed -volid cidata -joliet -rock user-data meta-data", env)
    return home / "seed"


def main() -> None:
    env = fresh_env("boot")
    sh("ssh-keygen -qt ed25519 -N '' -C bench -f key", env)
    disk, seed = make_disk(env), make_seed(env)
    console, answers = SCRATCH / "console", SCRATCH / "answers"
    qemu = [
        *["qemu-system-x86_64", "-accel", "tcg", "-icount", "shift=0", "-m", "2G", "-nodefaults", "-nic", "none"],
        *["-display", "none", "-no-reboot", "-kernel", f"{IMAGE}/vmlinuz", "-initrd", f"{IMAGE}/initrd"],
        *["-append", "root=/dev/vda rw console=ttyS0 panic=-1 quiet"],
        *["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"],
        *["-drive", f"file={seed},format=raw,if=virtio,readonly=on"],
        *["-serial", f"file:{console}", "-serial", f"file:{answers}"],
    ]
    started = time.monotonic()
    try:
        subprocess.run(qemu, env=env, timeout=1800, check=True)
        whole = time.monotonic() - started
        booted, final_started, status, login, report = answers.read_text().strip().split("\n", 4)
        findings = json.loads(report)["hosts"][0]["findings"]
        assert "Invalid cloud-config" not in console.read_text(errors="replace")
        assert (status, login) == ("status: done", "agent builders hello"), (status, login)
        assert not [found for found in findings if found["status"] in ("fail", "unknown")], report
        assert [found["status"] for found in findings if found["id"] == "service"] == ["pass"] * 6, report
    except Exception:
        print(console.read_text(errors="replace")[-12_000:], answers.read_text(errors="replace"))
        raise
    final = float(booted) - int(final_started) / 1e6
    detail = f"{duration(final)} of {duration(float(booted))} by its own clock; QEMU ran for {duration(whole)}"
    row("cloud-init's last stage, with the apply / the whole first boot", detail, final / float(booted))


main()
