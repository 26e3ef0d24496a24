"""Several hosts on this machine: network namespaces on one switch, with no folder in common.

All of it lies inside one more set of namespaces, so the machine's own network is never changed,
nothing has a route out, and the kernel removes every link and process when the first process ends.
"""

import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.cluster.support import PATIENCE, ROOT, environment, isolated, program, server, wait_until

_OWN = "--net", "--mount", "--pid"
# The hosts see this machine's programs, as they would an image, and can write to none of its disks.
_SWITCH = """
mount -t tmpfs tmpfs /run
for folder in / /tmp /var/tmp /dev/shm "$@"; do
    mount -o remount,bind,ro "$(findmnt --first-only --noheadings -o TARGET --target "$folder")"
done
ip link add switch up type bridge
: <>/dev/net/tun  # a delay needs it, and some containers lack it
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
# The link then runs: host, a bridge of its own, inner tap, wirefilter, outer tap, switch.
_SPLICE = """
ip link add "$1-own" up type bridge
for tap in "$1-inner" "$1-outer"; do ip tuntap add "$tap" mode tap; done
ip link set "$1-inner" up txqueuelen 10000 master "$1-own"
ip link set "$1-outer" up txqueuelen 10000 master switch
ip link set "$1" master "$1-own"
"""
_ROUND_TRIP = """
import socket, sys, timeit
connect = lambda: socket.create_connection(sys.argv[1].split(":"), timeout=60).close()
print(1000 * min(timeit.repeat(connect, number=1, repeat=20)))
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

    def on_switch(self, *command):
        words = list(map(str, (*self._enter, *command)))
        done = subprocess.run(words, env=self._env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def add(self, host, address):
        self.on_switch("sh", "-ec", _PLUG_IN, "-", host, address)

    def cap(self, host, rate):
        """Limit the link's bandwidth, each way."""
        queue = "root", "tbf", "rate", rate, "burst", "256kb", "latency", "100ms"
        self.on_switch("tc", "qdisc", "replace", "dev", host, *queue)
        self.on_switch("tc", "-n", host, "qdisc", "replace", "dev", "eth0", *queue)

    def delay(self, host, milliseconds):
        """Hold each packet back, each way. Unlike netem, this needs no module in the kernel."""
        hub = f"/run/{host}"  # wirefilter can open only one of the two taps by itself
        self.on_switch("sh", "-ec", _SPLICE, "-", host)
        self._serve("vde_switch", "--hub", "--tap", f"{host}-inner", "--sock", hub)
        wait_until(Path(f"/proc/{self._pid}/root{hub}/ctl").exists)
        self._serve("wirefilter", "-v", f"{hub}:tap://{host}-outer", "-d", milliseconds)

    def _serve(self, *command):
        """A program on the switch, whose console must stay open."""
        console = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        process = self._stack.enter_context(
            server(*self._enter, *command, env=self._env, **console)
        )
        self._stack.enter_context(process.stdin)

    def round_trip(self, host, address):
        """The milliseconds that the quickest of some connections to a server takes to open."""
        return float(self.run(host, sys.executable, "-c", _ROUND_TRIP, address))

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
    for name in ("ip", "tc", "findmnt", "vde_switch", "wirefilter"):
        program(name)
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
