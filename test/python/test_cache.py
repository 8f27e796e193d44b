"""The cache on disk: hits, damage, other processes, other machines, and signals."""

import faulthandler
import io
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from models import MLP, decibels

import fp8c
from fp8c import _native, importer
from fp8c._progress import progress


def run(module=None, rows=4, **options):
    """Through a new compiled module, which knows only what is on disk."""
    module, x = module or MLP(), torch.randn(rows, 16)
    assert decibels(fp8c.compile(module, **{"recipe": "none"} | options)(x), module(x)) > 100


def folders(cache, kind="programs"):
    return [each for each in cache.glob(f"{kind}/*") if each.is_dir()]


@pytest.fixture
def traces(monkeypatch):
    modules, import_module = [], importer.import_module
    monkeypatch.setattr(
        importer, "import_module", lambda *args: modules.append(args[0]) or import_module(*args)
    )
    return modules


@pytest.fixture
def compiler_script(tmp_path, monkeypatch):
    """Puts a shell script in the compiler's place. It has the real one as $REAL."""

    def install(commands):
        script = tmp_path / "fp8-compile"
        script.write_text(f"#!/bin/sh\n{commands}\n")
        script.chmod(0o700)
        monkeypatch.setattr(_native, "COMPILER", script)

    monkeypatch.setenv("REAL", str(_native.COMPILER))
    return install


def test_what_is_traced_and_compiled_again(
    cache, traces, compilations, compiler_script, monkeypatch
):
    def counts_after(**options):
        run(**options)
        return len(traces), len(compilations)

    assert counts_after() == (1, 1)
    assert counts_after(threads=2, timeout=9, check_finite=True) == (1, 1)
    assert counts_after(mesh={"tp": 2}) == (1, 2)
    assert counts_after(rows=5) == (2, 3)
    assert counts_after(module=MLP().eval()) == (3, 4)
    compiler_script('exec "$REAL" "$@"')
    assert counts_after() == (3, 5)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(f"{torch.__version__}.1"))
    assert counts_after() == (4, 6)


def test_without_a_compiler_on_another_machine(cache, tmp_path, traces, monkeypatch):
    run()
    monkeypatch.setenv("FP8C_CACHE_DIR", str(shutil.move(cache, tmp_path / "elsewhere")))
    monkeypatch.setattr(_native, "COMPILER", tmp_path / "absent")
    monkeypatch.setattr(torch, "__version__", "2.11.0")
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    run()
    with pytest.raises(FileNotFoundError, match="not in .*elsewhere, and there is no .*absent"):
        run(rows=5)
    assert len(traces) == 1


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["model.fp8x", "contents.json"])
def test_damage_is_repaired(name, cache, compilations):
    run()
    (entry,) = folders(cache)
    for damage in [
        flip_a_bit,
        lambda path: path.write_bytes(path.read_bytes()[:-9]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(bytes(range(256)) * 64),
        lambda path: path.unlink(),
    ]:
        damage(entry / name)
        compilations.clear()
        run()
        run()
        assert len(compilations) == 1


def test_an_entry_that_is_no_folder(cache):
    run()
    (entry,) = folders(cache)
    for replace in entry.touch, lambda: entry.symlink_to("absent"):
        shutil.rmtree(entry)
        replace()
        run()
        assert folders(cache) == [entry]


def test_a_cache_that_cannot_be_written(cache, tmp_path, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        with pytest.raises(OSError, match="File too large") as full:
            run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not folders(cache) and not folders(cache, "traces")
    (tmp_path / "file").touch()
    monkeypatch.setenv("FP8C_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(NotADirectoryError) as blocked:
        run()
    assert full.match("FP8C_CACHE_DIR") and blocked.match("FP8C_CACHE_DIR")


def test_damaged_trace_and_misplaced_program(cache):
    run(rows=5)
    (another,), (trace,) = folders(cache), folders(cache, "traces")
    flip_a_bit(trace / "contents.json")
    run(rows=5, fuse=False)
    known = set(folders(cache))
    run()
    (entry,) = set(folders(cache)) - known
    for names in ["model.fp8x"], ["model.fp8x", "contents.json"]:
        for name in names:
            shutil.copy(another / name, entry / name)
        run()


def test_what_a_killed_process_left_is_removed(cache):
    run()
    (entry,) = folders(cache)
    entry.rename(entry.with_name(f"{entry.name.partition('-')[0]}.partial.x"))
    run()
    assert folders(cache) == [entry]


def test_is_private(cache):
    run()
    assert all(each.stat().st_mode & 0o077 == 0 for each in [cache, *folders(cache)])
    cache.chmod(0o777)
    with pytest.raises(PermissionError, match="other users can write"):
        run()


def test_what_others_can_reach_within_it_is_checked_too(cache):
    run()
    (entry,) = folders(cache)
    chain = [cache, entry.parent, entry, entry / "model.fp8x"]
    for index, writable in enumerate(chain[1:]):
        chain[index].chmod(0o700)
        writable.chmod(0o775)
        run()
        chain[index].chmod(0o755)
        with pytest.raises(PermissionError, match=f"other users can write to .*{writable.name},"):
            run()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_what_another_user_owns_is_refused(cache):
    """Making a cache private does not undo what was put there before."""
    run()
    for path in cache, *folders(cache):
        os.chown(path, 12345, -1)
        with pytest.raises(PermissionError, match="other users can write"):
            run()
        os.chown(path, 0, -1)


CHILD = """
import sys, torch, fp8c
from fp8c import _native
from pathlib import Path
_native.COMPILER = Path(sys.argv[1])
class Net(torch.nn.Module):
    names = {"a", "b", "c", "d"}
    def forward(self, x):
        return x * len(self.names)
print("ready", flush=True)
input()
assert fp8c.compile(Net())(torch.ones(2)).tolist() == [4, 4]
"""


def test_one_process_compiles_and_the_others_wait(cache, tmp_path, compiler_script):
    compiler_script('echo >> "$0.runs"; exec "$REAL" "$@"')
    command = [sys.executable, "-c", CHILD, _native.COMPILER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [
        subprocess.Popen(command, env=os.environ | {"PYTHONHASHSEED": seed}, **pipes)
        for seed in "12"
    ]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 2
    for child in children:
        print(file=child.stdin, flush=True)
    for child in children:
        child.communicate()
    assert [child.returncode for child in children] == [0, 0]
    assert (tmp_path / "fp8-compile.runs").read_text() == "\n"
    assert len(folders(cache)) == 1


def test_a_crash_of_the_compiler(cache, compiler_script):
    compiler_script("kill -KILL $$")
    with pytest.raises(fp8c.CompileError, match="stopped by SIGKILL"):
        run()
    assert not folders(cache)


def test_ctrl_c_while_compiling(cache, tmp_path, compiler_script):
    compiler_script(
        'test -e "$0.pid" && exec "$REAL" "$@"\n'
        'cat > /dev/null; echo $$ > "$0.pid"; kill -INT $PPID; exec sleep 600'
    )
    compiled, x = fp8c.compile(MLP(), recipe="none"), torch.ones(4, 16)
    with pytest.raises(KeyboardInterrupt):
        compiled(x)
    assert not Path("/proc", (tmp_path / "fp8-compile.pid").read_text().strip()).exists()
    assert not folders(cache)
    assert decibels(compiled(x), compiled.original(x)) > 100


QUANTIZING_CHILD = """
import sys, torch, fp8c
from pathlib import Path
fp8c._native.COMPILER = Path(sys.argv[1])
fp8c.quantize(torch.ones(2, 2))
"""


def test_sigterm_while_compiling(cache, tmp_path, compiler_script):
    compiler_script(
        'cat > /dev/null; echo $$ > "$0.pid"; touch "$TMPDIR/kernels.o"\n'
        "kill -TERM $PPID; exec sleep 20"
    )
    command = [sys.executable, "-c", QUANTIZING_CHILD, _native.COMPILER]
    assert subprocess.call(command, env=os.environ | {"TMPDIR": str(tmp_path)}) == -signal.SIGTERM
    assert not Path("/proc", (tmp_path / "fp8-compile.pid").read_text().strip()).exists()
    assert not folders(cache) and not list(tmp_path.rglob("*.o"))


def test_a_programs_own_handler_of_sigterm_stays_in_charge(cache, compiler_script):
    compiler_script('kill -TERM $PPID; exec "$REAL" "$@"')
    received = []
    before = signal.signal(signal.SIGTERM, handler := lambda number, _: received.append(number))
    try:
        run()
    finally:
        after = signal.signal(signal.SIGTERM, before)
    assert received == [signal.SIGTERM] and after is handler


def test_a_native_handler_of_sigterm_stays_in_charge(cache, compiler_script, tmp_path):
    compiler_script('kill -TERM $PPID; exec "$REAL" "$@"')
    with open(tmp_path / "stacks", "w") as stacks:
        faulthandler.register(signal.SIGTERM, stacks)
        try:
            run()
        finally:
            faulthandler.unregister(signal.SIGTERM)
    assert "most recent call first" in (tmp_path / "stacks").read_text()


def test_any_path_may_hold_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FP8C_CACHE_DIR", str(tmp_path / "caché 100%20"))
    run()
    assert folders(tmp_path / "caché 100%20")


class Interrupting(MLP):
    def forward(self, x):
        if os.environ.pop("INTERRUPT_ONCE", None):
            signal.raise_signal(signal.SIGINT)
        return super().forward(x)


def test_ctrl_c_while_tracing(cache, monkeypatch):
    module = Interrupting()
    weights = dict(module.named_parameters())
    monkeypatch.setenv("INTERRUPT_ONCE", "1")
    with pytest.raises(KeyboardInterrupt):
        run(module)
    assert not folders(cache) and not folders(cache, "traces")
    assert all(weights[name] is each for name, each in module.named_parameters())
    run(module)


class Repeating(MLP):
    def forward(self, x):
        for _ in range(20):
            x = super().forward(x)
        return x


def test_ctrl_c_while_running():
    module, x = Repeating(128), torch.randn(512, 128)
    compiled = fp8c.compile(module, recipe="none", mesh={"tp": 2})
    compiled(x)
    timer = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        while True:
            compiled(x)
    assert decibels(compiled(x), module(x)) > 100


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_shows_only_on_a_terminal(monkeypatch):
    terminal, file = Terminal(), io.StringIO()
    monkeypatch.setattr(sys, "stderr", file)
    with progress("hidden"):
        monkeypatch.setattr(sys, "stderr", terminal)
        with progress("compiling Net"):
            for _ in range(600):
                if terminal.getvalue():
                    break
                time.sleep(0.1)
    assert "fp8c: compiling Net [00:" in terminal.getvalue()
    assert not file.getvalue()
