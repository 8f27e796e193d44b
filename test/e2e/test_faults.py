"""fp8-run under signals, cut links and too little memory, and where it listens.

`ProcessFaultTest.cpp` has the ranks that are killed, stopped or late at each kind of step.
"""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from graph import Graph
from harness import BUILD, command, save, succeed
from safetensors.torch import load_file

FP8_RUN = BUILD / "bin" / "fp8-run"
FOREVER = ["--steps", 10**9]
each_launch = pytest.mark.parametrize("launch", [[], ["--processes"]], ids=["threads", "processes"])
each_signal = pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


class Job:
    """A command in a process group of its own, which begins at `resume`."""

    def __init__(self, words, env, ignored=()):
        def set_signals():
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

        self.process = subprocess.Popen(
            ["sh", "-c", 'kill -STOP $$; exec "$@"', "sh", *map(str, words)],
            env=os.environ | env,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=set_signals,
        )
        self.pid = self.process.pid
        self.wait_for_a_halt()

    def states(self):
        """Of its living processes, by their numbers."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _, group = path.read_text().rpartition(")")[2].split()[:3]
                if int(group) == self.pid and state not in "ZX":
                    found[int(path.parent.name)] = state
        return found

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait_for_a_halt(self):
        """Returns False if it has ended instead."""
        wait_until(lambda: set(self.states().values()) <= {"T"})
        return bool(self.states())

    def run_until_a_new_file(self, *folders):
        """The kernel stops the whole group before the call that makes the file returns."""
        with contextlib.ExitStack() as watches:
            for folder in folders:
                watch = os.open(folder, os.O_RDONLY)
                watches.callback(os.close, watch)
                fcntl.fcntl(watch, fcntl.F_SETSIG, signal.SIGSTOP)
                fcntl.fcntl(watch, fcntl.F_SETOWN, -self.pid)
                fcntl.fcntl(watch, fcntl.F_NOTIFY, fcntl.DN_CREATE)
            self.resume()
            return self.wait_for_a_halt()

    def resume(self):
        self.signal_all(signal.SIGCONT)
        return self

    def finish(self):
        """Gives its status and what it said. None of its processes may be left."""
        said = self.process.communicate(timeout=120)[1]
        wait_until(lambda: not self.states())
        return self.process.returncode, said

    def sockets(self, state):
        """The local addresses of its TCP sockets in that state, as the kernel prints them."""
        ours = set()
        for pid in self.states():
            for path in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    ours.add(os.readlink(path))
        tables = Path(f"/proc/{self.pid}/net").glob("tcp*")
        rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        code = {"connected": "01", "listening": "0A"}[state]
        return [r[1].split(":")[0] for r in rows if r[3] == code and f"socket:[{r[9]}]" in ours]


class Site:
    """A training program for two ranks, its files, and empty folders `out` and `tmp`."""

    def __init__(self, compiler, folder):
        g = Graph()
        x, w = g.input("x", torch.randn(4, 16)), g.param("w", torch.randn(16, 16))
        self.source = g.function(loss=g.sum(g.linear(x, w)))
        self.flags = ["--train", "sgd", "--mesh", "dp=2"]
        self.program = compiler(self.source, *self.flags)
        self.files = ["--inputs", save(g.inputs, folder / "x"), "--threads", 1]
        self.files += ["--weights", save(g.weights, folder / "w")]
        self.out, self.tmp, self.jobs = folder / "out", folder / "tmp", []
        self.out.mkdir()
        self.tmp.mkdir()

    def command(self, words, env=None, ignored=()):
        self.jobs.append(Job(words, {"TMPDIR": str(self.tmp)} | (env or {}), ignored))
        return self.jobs[-1]

    def job(self, *flags, within=(), **options):
        return self.command([*within, FP8_RUN, self.program.path, *self.files, *flags], **options)

    def rank(self, number, *flags, interface="lo", within=()):
        env = {"RANK": str(number), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": interface}
        flags = ["--rendezvous", self.tmp, "-o", self.out / "y", *flags]
        return self.job(*flags, env=env, within=within)

    def wait_until_at_work(self, job, ranks):
        """A rank has its kernels once it has met the others."""

        def has_kernels(pid):
            return "fp8-kernels" in Path(f"/proc/{pid}/maps").read_text()

        wait_until(lambda: sum(map(has_kernels, job.states())) == ranks)


@pytest.fixture
def site(compiler, tmp_path):
    site = Site(compiler, tmp_path)
    yield site
    for job in site.jobs:
        if job.process.poll() is None:
            job.signal_all(signal.SIGKILL)
            job.process.communicate()


def assert_stopped_by(job, stop, launch):
    status, said = job.finish()
    assert status == (1 if launch else -stop), said
    assert said.count(f"stopped by signal {int(stop)}") == bool(launch)


@each_launch
@each_signal
def test_a_signal_ends_every_rank(site, launch, stop):
    job = site.job(*FOREVER, "-o", site.out / "y", "--save", site.out / "c", *launch).resume()
    site.wait_until_at_work(job, 2 if launch else 1)
    # A terminal signals the whole group, and `kill` only the parent.
    job.signal_all(stop) if stop == signal.SIGINT else job.process.send_signal(stop)
    assert_stopped_by(job, stop, launch)
    assert names_in(site.out) == names_in(site.tmp) == []


@each_launch
@each_signal
@pytest.mark.parametrize("flag", ["-o", "--trace", "--save"])
def test_a_signal_leaves_no_draft(site, launch, stop, flag):
    path = site.out / "result"
    job = site.job(flag, path, *launch)
    assert job.run_until_a_new_file(site.out)
    assert [name[0] for name in names_in(site.out)] == ["."]
    job.signal_all(stop)
    job.resume()
    if flag == "-o" and not launch:
        assert job.finish() == (0, "")
    else:
        assert_stopped_by(job, stop, launch)

    assert names_in(site.tmp) == []
    if flag == "--save" and names_in(site.out) == []:
        return
    assert names_in(site.out) == ["result"]
    if flag == "-o":
        assert load_file(path)["optimizer.step"] == 1
    elif flag == "--trace":
        assert json.loads(path.read_text())["traceEvents"]
    else:
        succeed(command("fp8-ckpt", "verify", path))


def test_rank_0_has_time_to_finish_its_file(site):
    """It is held up for longer than the parent waits for other ranks."""
    job = site.job("-o", site.out / "y", "--processes")
    assert job.run_until_a_new_file(site.out)
    job.process.send_signal(signal.SIGTERM)
    job.process.send_signal(signal.SIGCONT)
    assert_stopped_by(job, signal.SIGTERM, ["--processes"])
    assert names_in(site.out) == ["y"] and load_file(site.out / "y")["optimizer.step"] == 1


@each_launch
def test_an_ignored_signal_stays_ignored(site, launch):
    job = site.job("--save", site.out / "c", *launch, ignored=[signal.SIGHUP])
    assert job.run_until_a_new_file(site.out)
    job.signal_all(signal.SIGHUP)
    assert job.resume().finish() == (0, "")


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_child_that_fails_takes_the_others_along(site, fate):
    job = site.job(*FOREVER, "-o", site.out / "y", "--processes", "--timeout", 3).resume()
    # Both ends of the world's link, and of the axis's.
    wait_until(lambda: len(job.sockets("connected")) == 4)
    os.kill(max(job.states().keys() - {job.pid}), fate)
    status, said = job.finish()
    cause = (
        "was killed by signal 9" if fate == signal.SIGKILL else "timed out after 3 s waiting for"
    )
    assert status == 1 and cause in said
    assert names_in(site.out) == names_in(site.tmp) == []


def test_no_child_outlives_a_killed_parent(site):
    job = site.job(*FOREVER, "-o", site.out / "y", "--processes").resume()
    site.wait_until_at_work(job, 2)
    wait_until(lambda: not names_in(site.tmp))
    job.process.kill()
    assert job.finish()[0] == -signal.SIGKILL


@each_signal
@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_while_ranks_meet_leaves_the_folder_empty(site, rank, stop):
    job = site.rank(rank)
    assert job.run_until_a_new_file(site.tmp)
    job.signal_all(stop)
    assert job.resume().finish()[0] == -stop and names_in(site.tmp) == []


@pytest.mark.parametrize("killed", [[0], [1], [0, 1]], ids=str)
def test_a_folder_that_killed_ranks_left_is_used_and_emptied(site, killed):
    for rank in killed:
        job = site.rank(rank).resume()
        wait_until(lambda: list(site.tmp.glob("**/fp8rt-seats/0" if rank == 0 else "hello-1")))  # noqa: B023
        job.process.kill()
        job.finish()
    for job in [site.rank(rank).resume() for rank in (1, 0)]:
        assert job.finish() == (0, "")
    assert names_in(site.out) == ["y"] and names_in(site.tmp) == []


def test_a_signal_while_a_peer_does_not_answer(site):
    """Rank 1 is halted once it has given its address, so that rank 0 is inside Gloo."""
    first, second = site.rank(0).resume(), site.rank(1)
    while not list(site.tmp.glob("*/key-world%2f1")):
        assert second.run_until_a_new_file(*(top for top, _, _ in os.walk(site.tmp)))
    time.sleep(0.5)
    first.signal_all(signal.SIGTERM)
    assert first.finish() == (-signal.SIGTERM, "")


def test_a_rank_killed_in_the_middle_of_a_message(site, compiler):
    """The ranks do little but exchange 16 MB, so that is where most kills find them."""
    g = Graph(dp=2)
    x = g.input("x", torch.ones(2, 2**22), "[{dp}, {}]")
    site.program = compiler(g.header + g.function(y=g.reshard(x, "[{}, {}]")))
    site.files = ["--inputs", save(g.inputs, site.out.parent / "x"), "--threads", 1]
    for attempt in range(4):
        survivor, victim = (site.rank(n, "--repeat", 10**9).resume() for n in range(2))
        wait_until(lambda job=victim: len(job.sockets("connected")) == 2)
        time.sleep(0.2 + 0.013 * attempt)
        victim.signal_all(signal.SIGKILL)
        status, said = survivor.finish()
        assert status == 1 and "lost the connection to rank 1" in said


def test_a_cut_link(site):
    """Each rank has a network namespace, and a virtual cable joins the two."""
    isolate = ["unshare", "--user", "--map-root-user", "--net"]
    probe = [*isolate, "ip", "link", "add", "type", "veth"]
    if not shutil.which("ip") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs `ip`, and the right to make network namespaces with veth devices")

    def enter(host, *kinds):
        return ["nsenter", "--target", host.pid, "--preserve-credentials", "--user", *kinds]

    def make_host(*words):
        host = site.command([*words, "sleep", "infinity"]).resume()
        wait_until(lambda: Path(f"/proc/{host.pid}/comm").read_text() == "sleep\n")
        return host

    def ip(host, words):
        subprocess.run([*map(str, enter(host, "--net")), "ip", *words.split()], check=True)

    hosts = [make_host(*isolate)]
    hosts.append(make_host(*enter(hosts[0]), "unshare", "--net"))
    ip(hosts[0], f"link add cable type veth peer name cable netns {hosts[1].pid}")
    for number, host in enumerate(hosts):
        ip(host, f"address add 192.0.2.{number + 1}/24 dev cable")
        ip(host, "link set cable up")

    def start(*flags):
        return [
            site.rank(number, *flags, interface="cable", within=enter(host, "--net")).resume()
            for number, host in enumerate(hosts)
        ]

    assert [job.finish() for job in start()] == [(0, "")] * 2
    (site.out / "y").unlink()
    ranks = start(*FOREVER, "--timeout", 3)
    # One link for the world, and one for the axis.
    wait_until(lambda: all(len(job.sockets("connected")) == 2 for job in ranks))
    wait_until(lambda: not names_in(site.tmp))
    ip(hosts[0], "link set cable down")
    for number, job in enumerate(ranks):
        status, said = job.finish()
        assert status == 1 and f"timed out after 3 s waiting for rank {1 - number}" in said
    assert names_in(site.out) == names_in(site.tmp) == []


@each_launch
def test_one_machine_listens_on_loopback_alone(site, launch):
    """Sockets listen only while ranks meet, so the run is halted at each file of the meeting."""
    flags = ["-o", site.out / "y", "--trace", site.out / "trace", *launch]
    job, seen = site.job(*flags, env={"GLOO_SOCKET_IFNAME": "not-for-this"}), []
    while job.run_until_a_new_file(site.out, *(top for top, _, _ in os.walk(site.tmp))):
        seen += job.sockets("listening") + job.sockets("connected")
        if launch and job.sockets("listening"):
            seen.append("a listener")
    assert job.finish() == (0, "")
    loopback = {"0100007F", "00000000000000000000000001000000"}
    assert set(seen) - loopback == ({"a listener"} if launch else set())
    assert launch or not seen


@pytest.mark.parametrize(("here", "address"), [(2, "0100007F"), (1, "4D00007F")])
def test_a_launchers_ranks_use_loopback_if_all_are_here(site, monkeypatch, here, address):
    """Otherwise they use the address of the host's name, which is made 127.0.0.77."""
    rename = 'hostname 127.0.0.77 && exec "$@"'
    within = ["unshare", "--map-root-user", "--uts", "sh", "-c", rename, "sh"]
    if subprocess.run([*within, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a namespace for the host's name")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    env = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": str(here)}
    flags = ["--rendezvous", site.tmp, *FOREVER, "-o", site.out / "y"]
    first = site.job(*flags, env=env, within=within)
    second = site.job(*flags, env=env | {"RANK": "1"}, within=within)
    first.resume()
    second.resume()
    site.wait_until_at_work(first, 1)
    assert address in first.sockets("connected") + second.sockets("connected")
    assert set(first.sockets("connected")) <= {address, "0100007F"}


@pytest.fixture
def simulated(target):
    if not target.is_simulated:
        pytest.skip("only the simulator says which interface NCCL was given")


@pytest.mark.gpu_only
@pytest.mark.usefixtures("simulated")
@each_launch
@pytest.mark.parametrize("chosen", [None, "lo,lo"])
def test_nccl_is_kept_to_loopback_unless_the_user_chose(target, site, launch, chosen, monkeypatch):
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    program = target.compile(site.source, *site.flags)
    env = target.environment(program) | {"NCCL_DEBUG": "INFO"}
    env |= {"NCCL_SOCKET_IFNAME": chosen} if chosen else {}
    args = [program.path, *site.files, "-o", site.out / "y", *launch]
    said = succeed(command("fp8-run", *args, env=env)).splitlines()
    assert said == [f"NCCL INFO NCCL_SOCKET_IFNAME set to {chosen or 'lo'}"] * 2


@each_launch
def test_too_little_memory(site, compiler, launch):
    g = Graph(dp=2)
    x = g.input("x", torch.ones(4))
    wide = g.einsum("i->ji", [x], "%r = arith.negf %a : $E", j=2**31)
    site.program = compiler(g.header + g.function(y=wide))
    site.files = ["--inputs", save(g.inputs, site.out.parent / "x"), "--threads", 2]
    job = site.job("-o", site.out / "y", *launch, within=["prlimit", f"--as={4 << 30}"])
    status, said = job.resume().finish()
    assert status == 1 and all("out of memory" in line for line in said.splitlines()), said
    assert said and names_in(site.out) == names_in(site.tmp) == []


@each_launch
def test_outputs_may_go_into_the_folders_that_a_save_makes(site, launch):
    folder = site.out / "new" / "c"
    flags = ["--save", folder, "-o", folder / "y", "--trace", folder.parent / "trace", *launch]
    for _ in "new", "there":
        assert site.job(*flags).resume().finish() == (0, "")
        assert load_file(folder / "y")["optimizer.step"] == 1 and (folder.parent / "trace").exists()
        succeed(command("fp8-ckpt", "verify", folder))


def test_outputs_that_would_spoil_a_new_checkpoint_are_refused(site):
    folder = site.out / "new" / "c"
    for flags, message in [
        (["-o", folder / "manifest.json"], "part of the checkpoint"),
        (["--trace", folder / "shard-1"], "part of the checkpoint"),
        (["-o", folder.parent], "-o and --save both name"),
        (["--trace", folder], "--trace and --save both name"),
        (["-o", folder / "deeper" / "y"], "No such file"),
    ]:
        status, said = site.job("--save", folder, *flags).resume().finish()
        assert status == 1 and message in said
    assert names_in(site.out) == []
