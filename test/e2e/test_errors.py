"""Bad input gives a message that names it, a status, and no output file."""

import os
import re
import resource
import signal
import subprocess
import time

import pytest
import torch
from graph import Graph
from harness import BUILD, ROOT, command, save, succeed
from oracle import reference

FFN = (ROOT / "examples" / "ffn.mlir").read_text()


def assert_refused(process, output, *words):
    assert 1 <= process.returncode <= 125
    for word in words:
        assert word in process.stderr
    assert not list(output.parent.glob(f"*{output.name}*"))


def function(body, argument="tensor<4xf32>", result=None):
    result = result or argument
    return f"func.func @main(%x: {argument}) -> {result} {{\n{body}\nreturn %y : {result}\n}}"


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--frobnicate"], ["--frobnicate"]),
        (["--target", "sm_80"], ["sm_80", "sm_89"]),
        (["--recipe", "colwise"], ["unknown recipe 'colwise'", "tensorwise"]),
        (["--recipe", "none,w9=rowwise"], ["'w9'"]),
        (["--skip", "lm_head"], ["skip", "'lm_head'", "out_proj"]),
        (["--mesh", "tp=0"], ["tp=0", "positive"]),
        (["--mesh", "ep=2"], ["'ep'"]),
        (["--mesh", "tp=2,tp=2"], ["twice"]),
        (["--mesh", "dp=1000,tp=1000"], ["65536"]),
        (["--plan", "w3=colwise"], ["plan", "'w3'", "w1, w2, out_proj"]),
        (["--mesh", "tp=2", "--plan", "w1=diagonal"], ["w1=diagonal"]),
        (["--report", "report.txt"], ["report.txt"]),
        (["--report", "/nonexistent/report.json"], ["/nonexistent/report.json"]),
    ],
    ids=lambda value: " ".join(value),
)
def test_wrong_flags(tmp_path, flags, words):
    output = tmp_path / "model.fp8x"
    assert_refused(command("fp8-compile", "-", "-o", output, *flags, stdin=FFN), output, *words)


BAD_MODULES = {
    "a dynamic shape": function("%y = math.exp %x : tensor<?xf32>", "tensor<?xf32>"),
    "tensor.insert_slice": function(
        "%p = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>\n"
        "%y = tensor.insert_slice %p into %x[1] [2] [1] : tensor<2xf32> into tensor<4xf32>"
    ),
    "tosa.abs": function("%y = tosa.abs %x : (tensor<4xf32>) -> tensor<4xf32>"),
    "not a tensor": function("%y = arith.negf %x : f32", "f32"),
    "complex<f32>": function(
        "%y = tensor.empty() : tensor<4xcomplex<f32>>", "tensor<4xcomplex<f32>>"
    ),
    "2^40 elements": function(
        "%y = math.exp %x : tensor<9999999x9999999xf32>", "tensor<9999999x9999999xf32>"
    ),
    "may be out of bounds": function(
        """%e = tensor.empty() : tensor<4x4xf32>
        %y = linalg.generic {iterator_types = ["parallel", "parallel"],
            indexing_maps = [affine_map<(i, j) -> (i - j)>, affine_map<(i, j) -> (i, j)>]}
            ins(%x : tensor<4xf32>) outs(%e : tensor<4x4xf32>) {
        ^bb0(%a: f32, %unused: f32):
          linalg.yield %a : f32
        } -> tensor<4x4xf32>""",
        result="tensor<4x4xf32>",
    ),
    "@main": FFN.replace("@main", "@other"),
    "fp8.parm": FFN.replace('fp8.param = "w2"', 'fp8.parm = "w2"'),
    "names two arguments": FFN.replace('fp8.param = "w2"', 'fp8.param = "w1"'),
    "<stdin>:": FFN[: len(FFN) // 2],
}


@pytest.mark.parametrize("word", BAD_MODULES)
def test_bad_modules(tmp_path, word):
    output = tmp_path / "model.fp8x"
    assert_refused(command("fp8-compile", "-", "-o", output, stdin=BAD_MODULES[word]), output, word)


def confined(tool, *args, stdin, limits=()):
    """Under a cap of 1 GB, with a small stack, and killed after a second of its own CPU time."""
    caps = {
        resource.RLIMIT_DATA: 10**9,
        resource.RLIMIT_CPU: 1,
        resource.RLIMIT_STACK: 2**18,
        resource.RLIMIT_CORE: 0,
    }

    def confine():
        for kind, most in (caps | dict(limits)).items():
            resource.setrlimit(kind, (most, most))

    return subprocess.run(
        [BUILD / "bin" / tool, *args],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
        preexec_fn=confine,
        # Python ignores SIGXFSZ, so a write past a limit fails as on a full disk.
        restore_signals=False,
    )


def exponential(shape):
    return function(f"%y = math.exp %x : tensor<{shape}f32>", f"tensor<{shape}f32>")


def long_body(ops):
    g = Graph()
    chain = "".join(f"%v{n + 1} = math.sin %v{n} : f32\n" for n in range(ops - 3))
    body = f"%v0 = math.sin %a : f32\n{chain}%r = math.sin %v{ops - 3} : f32"
    return g.function(y=g.map(body, g.input("x", torch.ones(4))))


def folded_sparse(elements):
    big = f"tensor<{elements}xf32>"
    body = f"%c = arith.constant sparse<[[0]], [1.0]> : {big}\n%e = math.exp %c : {big}\n"
    return function(body + f"%y = tensor.extract_slice %e[0] [4] [1] : {big} to tensor<4xf32>")


def nested(start, bracket):
    place = f"<stdin>:2:{len(start + bracket * 257)}: "
    return f"\n{start}{bracket * 200_000}", place + "brackets are nested more than 256 deep"


SMALL = exponential("4x")
PAST_A_LIMIT = {
    "ranks": ('fp8.mesh ["dp"] = [65537]\n' + SMALL, "more than 65536 ranks"),
    "ranks that overflow": (f'fp8.mesh ["dp", "tp"] = {[2**32] * 2}\n{SMALL}', "65536 ranks"),
    "dimensions": (exponential("1x" * 17), "more than 16 dimensions"),
    "many dimensions": (exponential("1x" * 100_000), "<stdin>:1:28: a shape has more than 256"),
    "many spaced dimensions": (exponential("1 x " * 20_000), "more than 16 dimensions"),
    "elements": (exponential(f"{2**40 + 1}x"), "more than 2^40 elements"),
    "elements that overflow": (exponential(f"{2**32}x" * 2), "more than 2^40 elements"),
    "elements to fold": (folded_sparse(2**41), "more than 2^40 elements"),
    "sparse elements to fold": (folded_sparse(2**31), "elements that are not written out"),
    "ops in a body": (long_body(4097), "more than 4096 ops"),
    "modules": nested("", "module {"),
    "arrays": nested("#a = ", "["),
    "functions": nested("!t = ", "("),
    "tuples": nested("!t = ", "tuple<"),
}
each_tool = pytest.mark.parametrize(
    "tool", [["fp8-compile"], ["fp8-opt", "--fp8-raise"]], ids=lambda tool: tool[0]
)


@each_tool
@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_limits_refuse_at_once(tmp_path, tool, limit):
    (source, words), output = PAST_A_LIMIT[limit], tmp_path / "result"
    assert_refused(confined(*tool, "-", "-o", output, stdin=source), output, words)


@pytest.mark.parametrize(
    "source",
    [
        'fp8.mesh ["dp"] = [65536]\n' + SMALL,
        exponential("1x" * 16),
        exponential(f"{2**40}x"),
        long_body(4096),
        f"#a = {'[' * 256}{']' * 256}\n{SMALL}",
    ],
    ids=["ranks", "dimensions", "elements", "ops in a body", "brackets"],
)
def test_a_limit_itself_is_allowed(source):
    succeed(command("fp8-opt", "--fp8-raise", stdin=source))


def test_constants_must_fit_the_file(tmp_path):
    big, output = "tensor<500000001xf32>", tmp_path / "model.fp8x"
    # Before fusion, a splat would become a kernel.
    main = function(f"%y = arith.constant dense<1.0> : {big}", result=big)
    source = f'module attributes {{fp8.target = "cpu"}} {{ {main} module @kernels {{}} }}'
    process = confined("fp8-compile", "-", "-o", output, stdin=source)
    assert_refused(process, output, "line 2", "more than 2 GB")


def chained_aliases(sigil, first, wrapped, depth=4000):
    """Ends with the alias `deep`."""
    names = [f"{sigil}a{n}" for n in range(depth)] + [f"{sigil}deep"]
    values = [first, *map(wrapped.format, names)]
    return "".join(f"{name} = {value}\n" for name, value in zip(names, values, strict=False))


DEEP_WITHOUT_BRACKETS = {
    "signs": f"#m = affine_map<(i) -> ({'- ' * 200_000}i)>\n{SMALL}",
    "attributes": chained_aliases("#", "[1]", "[{}]")
    + SMALL.replace("{", "attributes {some.name = #deep} {"),
    "types": chained_aliases("!", "f32", "tuple<{}>") + SMALL.replace("%x:", "%z: !deep, %x:"),
    "brackets after a carriage return": "// a comment\r#a = " + "[" * 200_000,
}


@each_tool
@pytest.mark.parametrize("kind", DEEP_WITHOUT_BRACKETS)
def test_no_depth_is_a_crash(tmp_path, tool, kind):
    output = tmp_path / "result"
    process = confined(*tool, "-", "-o", output, stdin=DEEP_WITHOUT_BRACKETS[kind])
    assert_refused(process, output, f"{tool[0]}: error: ", "nested or chained too deeply")


@each_tool
def test_deep_bytecode_is_no_crash(tmp_path, tool):
    bytecode, output = tmp_path / "bytecode", tmp_path / "result"
    source = DEEP_WITHOUT_BRACKETS["attributes"]
    succeed(command("fp8-opt", "--emit-bytecode", "-o", bytecode, stdin=source))
    assert_refused(confined(*tool, bytecode, "-o", output, stdin=""), output, "too deeply")


def test_brackets_in_comments_and_names_do_not_nest(tmp_path):
    source = f"// {'(' * 300}\n" + FFN.replace('fp8.param = "w2"', f'fp8.param = "\\"{"[" * 300}"')
    succeed(command("fp8-compile", "-", "-o", tmp_path / "model.fp8x", stdin=source))


def test_fnuz_is_refused_on_a_gpu(tmp_path):
    codes, output = "tensor<4xf8E4M3FNUZ>", tmp_path / "model.fp8x"
    source = function(f"%y = fp8.cast %x : (tensor<4xf32>) -> {codes}", result=codes)
    process = command("fp8-compile", "-", "-o", output, "--target", "sm_90", stdin=source)
    assert_refused(process, output, "f8E4M3FNUZ", "only on the CPU")


@pytest.mark.parametrize("flag", ["--recipe=rowwise", "--skip=w1", "--plan=w1=rowwise"])
def test_flags_that_come_too_late(tmp_path, compiler, flag):
    source = (compiler(FFN, "--mesh", "tp=2").folder / "3-parallelize.mlir").read_text()
    output = tmp_path / "model.fp8x"
    process = command("fp8-compile", "-", "-o", output, flag, stdin=source)
    assert_refused(process, output, "already", flag.split("=")[0])


def test_a_slower_route_is_named(tmp_path):
    output = tmp_path / "model.fp8x"
    process = command("fp8-compile", "-", "-o", output, stdin=FFN.replace("fp8.param", "fp8.input"))
    assert "unquantized" in process.stderr
    assert "fp8.param" in process.stderr

    late = ["--fp8-raise", "--fp8-parallelize=mesh=tp=2"]
    source = succeed(command("fp8-opt", *late, stdin=FFN))
    assert "scales its own" in command("fp8-compile", "-", "-o", output, stdin=source).stderr


def test_an_output_is_written_through_a_link_and_stays_private(tmp_path):
    real, link = tmp_path / "real.fp8x", tmp_path / "link.fp8x"
    real.touch(0o600)
    link.symlink_to(real)
    succeed(command("fp8-compile", "-", "-o", link, stdin=FFN))
    succeed(command("fp8-run", real, "--inspect"))
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600


def test_a_failed_compile_keeps_the_old_program(tmp_path):
    output = tmp_path / "model.fp8x"
    output.write_text("old")
    assert command("fp8-compile", tmp_path / "absent.mlir", "-o", output).returncode == 1
    assert output.read_text() == "old"


@pytest.mark.parametrize("fault", ["program's folder", "report's folder", "full disk"])
def test_a_failed_write_keeps_both_old_files(tmp_path, fault):
    paths = {"program's folder": "model.fp8x", "report's folder": "report.json"}
    for name in paths.values():
        (tmp_path / name).write_text("old")
    output, report = (tmp_path / ("absent" * (key == fault)) / paths[key] for key in paths)
    limits = {resource.RLIMIT_CPU: 60, resource.RLIMIT_STACK: 2**22}
    if fault == "full disk":
        limits[resource.RLIMIT_FSIZE] = 100
    flags = ["--target", "sm_90", "-o", output, "--report", report]
    process = confined("fp8-compile", "-", *flags, stdin=SMALL, limits=limits)
    assert process.returncode == 1 and "cannot write" in process.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        paths.values(), "old"
    )


def test_wherever_the_program_goes(tmp_path):
    (tmp_path / "My%20Models é").mkdir()
    output, pipe = tmp_path / "My%20Models é" / "100%.fp8x", tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    for path in output, pipe:
        succeed(command("fp8-compile", "-", "-o", path, stdin=SMALL))
    with os.fdopen(reader, "rb") as stream:
        assert pipe.is_fifo() and stream.read() == output.read_bytes()


def test_spaces_in_option_lists(tmp_path):
    flags = {
        "--mesh": "dp=2,pp=3,tp=2",
        "--recipe": "none,w?=rowwise",
        "--skip": "w2,out_proj",
        "--plan": "w?=colwise,out_proj=rowwise",
        "--split-at": "w2,out_proj",
    }
    spaced = {flag: re.sub("^|$|(?=[,=])|(?<=[,=])", " ", text) for flag, text in flags.items()}
    assert spaced["--mesh"] == " dp = 2 , pp = 3 , tp = 2 "
    for name, each in ("plain", flags), ("spaced", spaced):
        succeed(command("fp8-compile", "-", "-o", tmp_path / name, *arguments(each), stdin=FFN))
    assert (tmp_path / "plain").read_bytes() == (tmp_path / "spaced").read_bytes()


@pytest.mark.parametrize("arch", ["cpu", "sm_90"])
def test_no_name_reaches_generated_code(compiler, arch):
    name = "a\"; }\n.entry <é> \\ 'b' %r1 /*"
    escaped = "".join(f"\\{byte:02X}" for byte in name.encode())
    plain = compiler(FFN, "--target", arch)
    odd = compiler(FFN.replace('"w1"', f'"{escaped}"'), "--target", arch)
    assert [layer["name"] for layer in odd.report["layers"]] == [name, "w2", "out_proj"]
    for code in ["kernels.ll"] + ["kernels.ptx"] * (arch != "cpu"):
        assert (odd.folder / code).read_text() == (plain.folder / code).read_text()


def test_however_the_file_was_saved(tmp_path):
    saved = {
        "clean": FFN.encode(),
        "notepad é": b"\xef\xbb\xbf" + FFN.replace("\n", "\r\n").encode(),
    }
    for name, contents in saved.items():
        (tmp_path / name).write_bytes(contents)
        succeed(command("fp8-compile", tmp_path / name, "-o", tmp_path / f"{name}.fp8x"))
    assert len({succeed(command("fp8-opt", tmp_path / name)) for name in saved}) == 1
    succeed(command("fp8-opt", tmp_path / "clean", "--emit-bytecode", "-o", tmp_path / "bytecode"))
    succeed(command("fp8-compile", tmp_path / "bytecode", "-o", tmp_path / "bytecode.fp8x"))
    succeed(command("fp8-compile", "-", "-o", tmp_path / "piped.fp8x", stdin=FFN))
    assert len({path.read_bytes() for path in tmp_path.glob("*.fp8x")}) == 1


@pytest.fixture
def files(tmp_path, compiler):
    data = reference("ffn")
    return {
        "program": compiler(FFN, "--mesh", "tp=2").path,
        "--weights": save({n: data[n] for n in ("w1", "w2", "out_proj")}, tmp_path / "weights"),
        "--inputs": save({"x": data["x"].flatten(0, 1)}, tmp_path / "inputs"),
        "-o": tmp_path / "result",
    }


def arguments(files):
    return [str(word) for pair in files.items() for word in pair if word != "program"]


each_launch = pytest.mark.parametrize("launch", [[], ["--processes"]], ids=["threads", "processes"])


@each_launch
@pytest.mark.parametrize(
    "option, tensors, words",
    [
        ("--weights", {"w1": torch.ones(64, 32), "out_proj": torch.ones(32, 64)}, ["w2"]),
        (
            "--weights",
            {n: torch.ones(64, 32) for n in ("w1", "w2", "out_proj")},
            ["out_proj", "32"],
        ),
        ("--inputs", {"y": torch.ones(256, 32)}, ["'x'"]),
        ("--inputs", {"x": torch.ones(255, 32)}, ["'x'", "255", "256"]),
        ("--inputs", {"x": torch.ones(256, 32, dtype=torch.int32)}, ["'x'", "32"]),
    ],
)
def test_missing_and_misshapen_tensors(files, option, tensors, words, launch):
    save(tensors, files[option])
    assert_refused(command("fp8-run", *arguments(files), *launch), files["-o"], *words)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
@pytest.mark.parametrize("option", ["program", "--weights", "--inputs"])
def test_cut_files(files, tmp_path, option, kept):
    contents, files[option] = files[option].read_bytes(), tmp_path / "damaged"
    files[option].write_bytes(contents[: int(len(contents) * kept)])
    assert_refused(command("fp8-run", *arguments(files)), files["-o"], "damaged")


def test_an_output_never_replaces_an_input(files, tmp_path):
    model = tmp_path / "model.mlir"
    model.write_text(FFN)
    assert "would replace" in command("fp8-compile", model, "-o", model).stderr
    assert model.read_text() == FFN
    for option in ("--weights", "--inputs"):
        before = files[option].read_bytes()
        assert (
            "would replace" in command("fp8-run", *arguments(files | {"-o": files[option]})).stderr
        )
        assert files[option].read_bytes() == before


def test_a_gpu_program_without_a_gpu(files, compiler):
    files["program"] = compiler(FFN, "--target", "sm_90").path
    process = command("fp8-run", *arguments(files), env={"CUDA_VISIBLE_DEVICES": ""})
    assert_refused(process, files["-o"], "GPU")


def start_rank(files, rank, *flags):
    meet = ["--rendezvous", files["-o"].parent / "meet", "--threads", "1"]
    return subprocess.Popen(
        [BUILD / "bin" / "fp8-run", *arguments(files), *meet, *flags],
        env=os.environ | {"RANK": str(rank), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"},
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        _, stderr = process.communicate(timeout=60)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, "", stderr)


def test_ranks_meet_in_a_folder(files):
    for rank in [start_rank(files, 0), start_rank(files, 1)]:
        succeed(finish(rank))
    assert files["-o"].exists()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "stopped"])
def test_a_peer_that_fails_mid_run(files, fate):
    flags = ["--repeat", "100000000", "--timeout", "5"]
    survivor, victim = start_rank(files, 0, *flags), start_rank(files, 1, *flags)
    try:
        time.sleep(2)
        victim.send_signal(fate)
        assert_refused(finish(survivor), files["-o"], "rank 1")
    finally:
        victim.kill()
        victim.communicate()


def test_a_peer_that_never_comes(files):
    assert_refused(finish(start_rank(files, 0, "--timeout", "1")), files["-o"], "rank 1")


def test_ranks_with_different_programs(files, compiler):
    other = files | {"program": compiler(FFN, "--mesh", "tp=2", "--recipe", "rowwise").path}
    for rank in [start_rank(files, 0), start_rank(other, 1)]:
        assert_refused(finish(rank), files["-o"], "different program")
