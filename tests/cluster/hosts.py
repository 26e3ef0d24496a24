"""Several hosts on this machine: network namespaces on one switch, with no folder in common.

All of it lies inside one more set of namespaces, so the machine's own network is never changed,
nothing has a route out, and the kernel removes every link and process when the first process ends.
"""

import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.cluster.support import PATIENCE, ROOT, environment, isolated, program, server

_OWN = "--net", "--mount", "--pid"
# The hosts see this machine's programs, as they would an image, and can write to none of its disks.
_SWITCH = """
mount -t tmpfs tmpfs /run
for folder in / /tmp /var/tmp /dev/shm "$@"; do
    mount -o remount,bind,ro "$(findmnt --first-only --noheadings -o TARGET --target "$folder")"
done
ip link add switch up type bridge
echo ready
read -r _  # until the test ends, even if it is killed
"""
_PLUG_IN = """
ip netns add "$1"
ip link add "$1" up master switch type veth peer name eth0 netns "$1"
ip -n "$1" address add "$2/24" dev eth0
ip -n "$1" link set eth0 up
ip -n "$1" link set lo up
"""
_WITH_OWN_DISK = 'mount -t tmpfs tmpfs "$HOME"; mount -t tmpfs tmpfs /dev/shm; cd; exec "$@"'


class Hosts:
    def __init__(self, stack, pid, folder, variables):
        self._stack, self._pid, self._folder = stack, pid, folder
        self._enter = program("nsenter"), "--target", pid, *_OWN
        disk = str(folder / "disk")
        kept = {k: v for k, v in environment().items() if k.endswith(("PATH", "_NUM_THREADS"))}
        self._env = kept | variables | {"HOME": disk, "TMPDIR": disk, "PYTHONPATH": str(ROOT)}
        self._env["PATH"] += ":/usr/sbin"

    def on_switch(self, *command, check=True):
        words = list(map(str, (*self._enter, *command)))
        done = subprocess.run(words, env=self._env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.returncode == 0

    def add(self, host, address):
        self.on_switch("sh", "-ec", _PLUG_IN, "-", host, address)

    def slow_down(self, host, rate, delay):
        """Cap the link both ways, and delay it. Returns which of the two this kernel can do."""
        ways = {
            "a cap and a delay": ("netem", "rate", rate, "delay", delay),
            "a cap": ("tbf", "rate", rate, "burst", "256kb", "latency", "100ms"),
        }
        ends = ("qdisc", "replace", "dev", host), ("-n", host, "qdisc", "replace", "dev", "eth0")
        for way, queue in ways.items():
            if all(self.on_switch("tc", *end, "root", *queue, check=False) for end in ends):
                return way
        return "neither a cap nor a delay"

    def cut(self, host):
        """Its packets vanish, and nobody is told, as when a cable fails beyond the next switch."""
        self.on_switch("ip", "link", "set", host, "nomaster")

    def traffic(self, host):
        """The bytes that a host has sent, and those that it has received."""
        lines = Path(f"/proc/{self._pid}/net/dev").read_text().splitlines()
        (counts,) = (line.split()[1:] for line in lines if line.split()[0] == f"{host}:")
        return int(counts[0]), int(counts[8])

    def _on(self, host, command):
        own_disk = "sh", "-ec", _WITH_OWN_DISK, "-"
        return list(map(str, (*self._enter, "ip", "netns", "exec", host, *own_disk, *command)))

    def start(self, host, *command):
        """A program that runs until it ends, or the hosts do. It writes to the host's log."""
        with (self._folder / f"{host}.log").open("a") as log:
            running = server(*self._on(host, command), env=self._env, stdout=log, stderr=log)
            return self._stack.enter_context(running)

    def run(self, host, *command, input=b""):
        """The output of a program that must succeed."""
        done = subprocess.run(
            self._on(host, command),
            env=self._env,
            input=input,
            capture_output=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def log(self, host):
        return (self._folder / f"{host}.log").read_text()


@contextmanager
def network(folder, addresses, **variables):
    """The hosts, by name. Their programs get only these variables, and none of the user's keys."""
    program("ip"), program("findmnt")
    apart = isolated(*_OWN, "--fork", "--kill-child", "--mount-proc")
    (folder / "disk").mkdir()
    env = environment()
    env["PATH"] += ":/usr/sbin"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with ExitStack() as stack:
        first = server(*apart, "sh", "-ec", _SWITCH, "-", ROOT, folder, env=env, text=True, **pipes)
        switch = stack.enter_context(first)
        if (said := switch.stdout.readline().strip()) != "ready":
            pytest.skip(f"this machine cannot make a network of namespaces: {said}")
        (inside,) = psutil.Process(switch.pid).children()
        hosts = Hosts(stack, inside.pid, folder, variables)
        for host, address in addresses.items():
            hosts.add(host, address)
        yield hosts
