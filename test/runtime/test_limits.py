"""Inputs beyond the compiler's limits get an error, and those that are merely long compile."""

import re

import pytest
import torch

from support import CG_OPT, CG_RUN, CG_TRANSLATE, MODELS, execute

TYPE = "tensor<4xf32>"


def wrap(body, result="%x", name="main"):
    signature = f"@{name}(%x: {TYPE}, %c: i1) -> {TYPE}"
    return f"func.func {signature} {{\n{body}\nreturn {result} : {TYPE}\n}}\n"


def nest_branches(depth):
    body = f"%r{depth} = math.exp %x : {TYPE}"
    for n in reversed(range(depth)):
        test = f"%k{n} = arith.constant {n}.5 : f32 %c{n} = arith.cmpf olt, %f, %k{n} : f32"
        body = f"{test}\n%r{n} = scf.if %c{n} -> {TYPE} {{ {body}\nscf.yield %r{n + 1} : {TYPE}"
        body += f"}} else {{ %e{n} = math.sin %x : {TYPE} scf.yield %e{n} : {TYPE} }}"
    return wrap(f"%i = arith.constant 0 : index %f = tensor.extract %x[%i] : {TYPE} {body}", "%r0")


def nest_calls(depth, calls):
    def call(level):
        lines = [
            f"%{n + 1} = call @f{level + 1}({f'%{n}' if n else '%x'}, %c) : ({TYPE}, i1) -> {TYPE}"
            for n in range(calls)
        ]
        return wrap("\n".join(lines), f"%{calls}", f"f{level}")

    return "".join(map(call, range(depth))) + wrap(f"%0 = math.exp %x : {TYPE}", "%0", f"f{depth}")


def chain_scalars(length):
    lines = [
        "%0 = arith.uitofp %c : i1 to f32",
        *(f"%{n + 1} = math.sin %{n} : f32" for n in range(length)),
    ]
    return wrap("\n".join([*lines, f"%r = tensor.splat %{length} : {TYPE}"]), "%r")


def view_by(expression):
    return wrap(f"%0 = cg.view %x by affine_map<(i) -> ({expression})> : {TYPE} -> {TYPE}", "%0")


def fill_often(count):
    fills = "cg.fill 1.0 : f32 into %x : memref<4xf32>\n" * count
    return f"func.func @main(%x: memref<4xf32>) {{ cg.capture {{\n{fills}}}\nreturn }}"


def chain_aliases(first, wrapper, name):
    links = (f"{name}{n + 1} = {wrapper.format(f'{name}{n}')}" for n in range(200_000))
    return "\n".join([f"{name}0 = {first}", *links])


def chain_slices(count):
    kind = "memref<64xi8>"
    slices = "".join(f"%{n + 1} = cg.slice %{n}[0] : {kind} -> {kind}\n" for n in range(count))
    return f"func.func @main() {{ %0 = cg.pool : {kind}\n{slices}return }}"


BEYOND = {
    "attribute_aliases": (
        lambda: chain_aliases("[1]", "[{}]", "#a"),
        "aliases nest deeper than 2048",
    ),
    "location_aliases": (
        lambda: chain_aliases('loc("a":1:1)', 'loc("name"({}))', "#loc"),
        "aliases nest deeper than 2048",
    ),
    "type_aliases": (lambda: chain_aliases("i32", "tuple<{}>", "!t"), "<stdin>:2050: aliases nest"),
    "slices": (lambda: chain_slices(100_000), "slices nest deeper than 256"),
    "brackets": (
        lambda: "module attributes {a = " + "[" * 10**6,
        "<stdin>:1: brackets or operators nest deeper than 256",
    ),
    "types": (lambda: "\n!t = " + "tuple<" * 10**6, "<stdin>:2: brackets or operators"),
    "sum": (lambda: view_by("i floordiv 3 + " * 10**5 + "i"), "<stdin>:2: brackets or operators"),
    "negation": (lambda: view_by("-" * 10**6 + "i"), "<stdin>:2: brackets or operators"),
    "branches": (
        lambda: nest_branches(17),
        "<stdin>:19:8: error: branches and loops nest deeper than 16",
    ),
    "calls": (lambda: nest_calls(17, 1), "calls nest deeper than 16"),
    "recursion": (
        lambda: nest_calls(1, 1).replace("@f1(%x,", "@f0(%x,") + " ",
        "the function calls itself",
    ),
    "inlined_ops": (lambda: nest_calls(8, 30), "it has over 2000000 ops, with those that it calls"),
    "scalars": (lambda: chain_scalars(3000), "this ends a chain of over 2000 scalar ops"),
    "nodes": (lambda: fill_often(50_001), "the graph is too large: it has over 50000 nodes"),
    "rank": (lambda: wrap("").replace("4x", "1x" * 65), "it has over 64 dimensions"),
    "elements": (
        lambda: wrap("").replace("4x", "4294967296x" * 2),
        "more than 2^46 elements",
    ),
}


@pytest.mark.parametrize("name", BEYOND)
def test_beyond_a_limit(name):
    write, message = BEYOND[name]
    entry = "entry=f0" * (name == "recursion")
    assert message in execute(*CG_OPT, f"--cg-pipeline={entry}", input=write(), fails=True)


@pytest.mark.parametrize(
    "write",
    [lambda: nest_branches(16), lambda: nest_calls(2, 200), lambda: chain_scalars(1990)],
    ids=["branches", "ops", "scalars"],
)
def test_within_the_limits(write, run):
    assert run.load(write()).info.graph_count == 1


MODEL = (MODELS / "resnet.mlir").read_text()


def test_elided_weights_compile_for_reading_but_not_for_running(tmp_path):
    text = re.sub(r"dense_resource<[^>]*>", "dense_resource<__elided__>", MODEL.split("{-#")[0])
    compiled = execute(*CG_OPT, "--cg-pipeline=host=false", input=text)
    for flag, word in [("dot", "Convolution"), ("ptx", ".entry"), ("cpp", "graph.call(")]:
        assert word in execute(*CG_TRANSLATE, f"--cg-to-{flag}", input=compiled)
    for flag in ("plan", "cpp"):
        errors = execute(
            *CG_TRANSLATE, f"--cg-to-{flag}", "-o", tmp_path / "out", input=compiled, fails=True
        )
        assert re.search(r"<stdin>:\d+:\d+: error: .* elided.*'__elided__' of 'tensor<", errors)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (
            re.sub(r" output_shape \[.*?\]", "", MODEL),
            "is from an older MLIR release; put `output_shape [",
        ),
        (
            MODEL.replace("tensor.empty()", "linalg.init_tensor [1]"),
            "syntax of an older MLIR release",
        ),
        (
            "Lowering done in 2.3 s (ok)\n\n" + MODEL,
            "<stdin>:1: note: this line is no IR, and may be log output",
        ),
        (MODEL.replace("tensor.empty()", "tosa.const"), "this is TOSA, which cg does not read"),
        (MODEL.replace("tensor.empty()", "stablehlo.iota"), 'output_type="linalg-on-tensors"'),
    ],
    ids=["expand_shape", "init_tensor", "log", "tosa", "stablehlo"],
)
def test_text_that_is_not_current_ir(text, note):
    assert note in execute(*CG_OPT, "--cg-pipeline", input=text, fails=True)


def test_the_repair_of_old_expansions_works(tmp_path):
    (old := tmp_path / "old.mlir").write_text(re.sub(r" output_shape \[.*?\]", "", MODEL))
    message = execute(*CG_OPT, old, fails=True)
    execute("sh", "-c", re.search(r"perl .*", message)[0].replace("FILE", str(old)))
    assert old.read_text() == MODEL


def test_bytecode_of_torch_mlir(tmp_path):
    fx = pytest.importorskip("torch_mlir.fx")
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Softmax(0))
    module = fx.export_and_import(model, torch.ones(2), output_type="linalg-on-tensors")
    with (path := tmp_path / "model.mlirbc").open("wb") as file:
        module.operation.write_bytecode(file)
    for command in ((*CG_OPT, "--cg-pipeline"), CG_RUN):
        assert "save `str(module)`" in execute(*command, path, fails=True)
