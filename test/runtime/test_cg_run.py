"""The command line: files as people save them, and bad input."""

import io
import os
import struct
import subprocess
import zlib

import ml_dtypes
import numpy as np
import pytest

from support import (
    CG_OPT,
    CG_RUN,
    CG_TRANSLATE,
    MODELS,
    PROGRAMS,
    execute,
    relative_error,
    translate,
)

MODEL, TOKENS = MODELS / "gpt2.mlir", np.load(MODELS / "gpt2.input.npy")


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return translate(MODEL, "--cg-to-plan", tmp_path_factory.mktemp("plan") / "gpt2.cg")


def cg_run(folder, model, *inputs, fails=False):
    """Gives the result or the error, and checks that a failure leaves the output as it was."""
    output, arguments = folder / "out put", []
    output.write_text("before")
    for number, array in enumerate(inputs):
        np.save(folder / f"x{number}.npy", array)
        arguments += ["--input", folder / f"x{number}.npy"]
    errors = execute(
        *CG_RUN, model, *arguments, "--output", output, "--device", "host", fails=fails
    )
    if not fails:
        return np.load(output)
    assert output.read_text() == "before"
    assert "Traceback" not in errors
    return errors


def write_identity(folder, kind, attributes=""):
    path = folder / "identity.mlir"
    path.write_text(f"func.func @f(%x: {kind} {attributes}) -> {kind} {{ return %x : {kind} }}")
    return path


def assert_right(result):
    assert relative_error(result, np.load(MODELS / "gpt2.expected.npy")) < 1e-4


def test_byte_order_mark_crlf_and_an_odd_name(tmp_path):
    model = tmp_path / 'mödel "1" (copy).txt'
    model.write_bytes(b"\xef\xbb\xbf" + MODEL.read_bytes().replace(b"\n", b"\r\n"))
    assert_right(cg_run(tmp_path, model, TOKENS))
    assert "func.func @main" in execute(*CG_OPT, model)


@pytest.mark.parametrize(
    "tokens", [np.asfortranarray(TOKENS), TOKENS.astype(">i8"), TOKENS.astype(np.uint64)]
)
def test_other_encodings_of_an_input(plan, tmp_path, tokens):
    assert_right(cg_run(tmp_path, plan, tokens))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_bf16_goes_in_either_way_and_comes_out_as_f32(tmp_path, dtype):
    result = cg_run(
        tmp_path, write_identity(tmp_path, "tensor<2xbf16>"), np.array([1.5, 1.006], dtype)
    )
    np.testing.assert_array_equal(result, np.float32([1.5, 1.0078125]), strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], "the model takes 1 input(s), and got 0"),
        ([TOKENS.T], "x0.npy has shape (11, 2), and the model needs (2, 11)"),
        ([TOKENS.astype(np.float64)], "x0.npy has dtype float64, and the model needs int64"),
        ([TOKENS.astype(object)], "x0.npy is not a valid .npy file"),
        ([TOKENS + 96], "gpt2.mlir:79:7: index must be smaller than dim size"),
    ],
)
def test_bad_input(plan, tmp_path, inputs, message):
    assert message in cg_run(tmp_path, plan, *inputs, fails=True)


def test_input_that_a_broadcast_cannot_hold(tmp_path):
    model = write_identity(tmp_path, "tensor<2xi64>", "{cg.strides = array<i64: 0>}")
    errors = cg_run(tmp_path, model, np.arange(2), fails=True)
    assert "different values where the strides (0,) overlap" in errors


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (MODEL.read_text().encode("utf-16"), "the file is UTF-16"),
        (MODEL.read_bytes()[:9000], "m.mlir:137:"),
        (MODEL.read_bytes().split(b"{-#")[0], "the data of this constant is elided"),
        (b"", "a plan needs one public function, and the input has 0"),
    ],
    ids=["utf16", "truncated", "no_weights", "empty"],
)
def test_bad_model(tmp_path, contents, message):
    (tmp_path / "m.mlir").write_bytes(contents)
    assert message in cg_run(tmp_path, tmp_path / "m.mlir", TOKENS, fails=True)


def with_valid_checksum(data):
    return data[:12] + struct.pack("<I", zlib.crc32(data[32:])) + data[16:]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], "the plan is truncated"),
        (lambda data: data[:5], "too short to be a plan"),
        (lambda data: b"x" + data[1:], "not a cg plan"),
        (lambda data: data[:8] + b"\x09" + data[9:], "the plan has format 9"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "its checksum is wrong"),
        (
            lambda data: with_valid_checksum(data[:32] + b"\xff" * 4 + data[36:]),
            "its table is malformed",
        ),
    ],
)
def test_bad_plan(plan, tmp_path, spoil, message):
    (tmp_path / "m.cg").write_bytes(spoil(plan.read_bytes()))
    assert message in cg_run(tmp_path, tmp_path / "m.cg", TOKENS, fails=True)


def test_plan_without_host_code(tmp_path):
    plan = translate(MODEL, "--cg-to-plan", tmp_path / "m.cg", "host=false")
    assert "the plan has no host code" in cg_run(tmp_path, plan, TOKENS, fails=True)


def test_missing_files_and_folders(plan, tmp_path):
    assert "none.mlir: No such file" in cg_run(tmp_path, tmp_path / "none.mlir", TOKENS, fails=True)
    errors = execute(
        *CG_RUN,
        plan,
        "--input",
        MODELS / "gpt2.input.npy",
        "--output",
        tmp_path / "a" / "y",
        fails=True,
    )
    assert "its folder does not exist" in errors


def test_failed_compilation_keeps_the_output_file(tmp_path):
    output = tmp_path / "out.mlir"
    output.write_text("before")
    execute(*CG_OPT, PROGRAMS / "checks.mlir", "--cg-pipeline=chip=sm_1", "-o", output, fails=True)
    assert output.read_text() == "before"


@pytest.mark.parametrize("tool", [CG_OPT, [*CG_TRANSLATE, "--cg-to-dot"]])
def test_tools_write_through_links_and_into_pipes(tool, tmp_path):
    compiled = execute(*CG_OPT, PROGRAMS / "streams.mlir", "--cg-pipeline")
    file, link, pipe = (tmp_path / name for name in ("file", "link", "pipe"))
    file.touch()
    link.symlink_to(file)
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    for target in (link, pipe):
        execute(*tool, "-o", target, input=compiled)
    assert (link.is_symlink(), pipe.is_fifo()) == (True, True)
    assert os.read(reader, 1 << 16) == file.read_bytes() != b""
    os.close(reader)


@pytest.mark.parametrize(
    ("element", "fitting", "unfit"),
    [
        ("f32", [0.1, -np.inf], [0, 1e39]),
        ("i32", [-(2**31), 7], [0, 2**31]),
        ("i8", [-3, 7], [0, 200]),
    ],
)
def test_numpys_default_dtypes_where_the_values_fit(tmp_path, element, fitting, unfit):
    model = write_identity(tmp_path, f"tensor<2x{element}>")
    np.testing.assert_allclose(cg_run(tmp_path, model, np.array(fitting)), fitting)
    assert "which does not fit" in cg_run(tmp_path, model, np.array(unfit), fails=True)


def test_narrow_integers(plan, tmp_path):
    assert (cg_run(tmp_path, plan, TOKENS.astype(np.int32)) == cg_run(tmp_path, plan, TOKENS)).all()


def test_archives_and_pipes(tmp_path):
    (model := tmp_path / "swap.mlir").write_text("""
      func.func @main(%a: tensor<2xf32>, %b: tensor<i64>) -> (tensor<i64>, tensor<2xf32>) {
        return %b, %a : tensor<i64>, tensor<2xf32>
      }""")
    np.savez_compressed(inputs := tmp_path / "in.npz", z=[1.5, 2.5], a=7)
    for command in (
        '"${@:2}" <(cat "$0") --input - --output - --stats < "$1"',
        'cat "$0" | "${@:2}" - --input <(cat "$1") --output "$1.out.npz" && cat "$1.out.npz"',
    ):
        run = subprocess.run(
            ["bash", "-c", command, model, inputs, *CG_RUN], capture_output=True, check=True
        )
        with np.load(io.BytesIO(run.stdout)) as results:
            assert [each.tolist() for each in results.values()] == [7, [1.5, 2.5]]
    inputs.write_bytes(inputs.read_bytes()[:-30])
    assert "not a valid .npz file" in execute(*CG_RUN, model, "--input", inputs, fails=True)
