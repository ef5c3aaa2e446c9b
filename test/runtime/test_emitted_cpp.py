"""cg-translate --cg-to-cpp: projects build anywhere, and give the right results on a GPU."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from cuda import pathfinder

import cg_mlir
from cg_mlir._bindings import get_bindings
from programs import EXAMPLES, assert_results, symbolic
from support import (
    CG_OPT,
    CG_TRANSLATE,
    MODEL_NAMES,
    MODELS,
    PROGRAMS,
    Function,
    compute_sanitizer,
    execute,
    relative_error,
    to_numpy,
    translate,
)
from test_conditionals import DOUBLING, START, TABLE
from test_library_calls import AttentionBlock


def build(source, folder, chip="sm_90", main=None):
    project = translate(source, "--cg-to-cpp", folder / "project", f"chip={chip}")
    if main:
        shutil.copy(main, project / "Main.cpp")
    return build_project(project)


def build_project(project):
    roots = ";".join(
        str(Path(pathfinder.find_nvidia_header_directory(name)).parent)
        for name in ("cudart", "cudnn")
    )
    cache = ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
    execute(
        "cmake",
        "-GNinja",
        "-S",
        project,
        "-B",
        project / "build",
        f"-DCMAKE_PREFIX_PATH={roots}",
        "-DCMAKE_CXX_FLAGS=-Wall -Werror",
        *cache,
    )
    execute(
        "cmake", "--build", project / "build", env=os.environ | {"CCACHE_BASEDIR": str(project)}
    )
    return project / "build" / "run"


def run_project(program, folder, inputs, results, **options):
    outputs = [folder / f"y{number}.npy" for number in range(results)]
    arguments = [word for path in outputs for word in ("--output", path)]
    for number, array in enumerate(inputs):
        np.save(folder / f"x{number}.npy", array)
        arguments += ["--input", folder / f"x{number}.npy"]
    errors = execute(program, *arguments, "--repeat", 3, **options)
    return errors if options.get("fails") else [np.load(path) for path in outputs]


@pytest.mark.parametrize(
    "source",
    [
        MODELS / "resnet.mlir",
        PROGRAMS / "checks.mlir",
        PROGRAMS / "control_flow.mlir",
        PROGRAMS / "live_values.mlir",
        PROGRAMS / "streams.mlir",
    ],
    ids=lambda path: path.stem,
)
def test_project_builds(source, tmp_path):
    assert "the program needs" in execute(build(source, tmp_path), fails=True)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_on_a_gpu(gpu, name, tmp_path):
    program = build(MODELS / f"{name}.mlir", tmp_path, gpu.chip)
    (result,) = run_project(program, tmp_path, [np.load(MODELS / f"{name}.input.npy")], 1)
    assert relative_error(result, np.load(MODELS / f"{name}.expected.npy")) < 1e-4
    files = "--input", tmp_path / "x0.npy", "--output", tmp_path / "y0.npy"
    assert "0 errors" in execute(*compute_sanitizer("memcheck"), program, *files, "--repeat", 2)


@pytest.mark.parametrize("name", ["streams", "live_values", "mask_value", "checks"])
def test_program_on_a_gpu(gpu, name, tmp_path):
    program = build(PROGRAMS / f"{name}.mlir", tmp_path, gpu.chip)
    inputs, expected = EXAMPLES[name](np.random.default_rng(0))
    assert_results(run_project(program, tmp_path, inputs, len(expected)), expected)
    if name == "checks":
        inputs[2][5] = 13
        assert 'checks.mlir:13:5: divisor is "13"\n*/ \\' in run_project(
            program, tmp_path, inputs, 1, fails=True
        )


def test_calls_on_new_addresses(gpu, tmp_path):
    program = build(PROGRAMS / "streams.mlir", tmp_path, gpu.chip, PROGRAMS / "moving_tensors.cpp")
    assert execute(program, cwd=program.parent) == "patched rightly\n"


def test_one_project_serves_all_sizes(device, tmp_path):
    program = build(PROGRAMS / "symbolic.mlir", tmp_path, device.chip or "sm_90")
    inputs, _ = symbolic(np.random.default_rng(0), 5, 58, 7)
    errors = run_project(program, tmp_path, inputs, 2, fails=True)
    assert "(dimension 2 of tensor 1), and the plan needs pairs <= 4 * columns" in errors
    for shape in [(5, 6, 7), (130, 70, 33), (3, 0, 5), (0, 4, 3)] if device.chip else []:
        inputs, expected = symbolic(np.random.default_rng(0), *shape)
        assert_results(run_project(program, tmp_path, inputs, 2), expected)


def test_calls_at_new_sizes(gpu, tmp_path):
    program = build(PROGRAMS / "symbolic.mlir", tmp_path, gpu.chip, PROGRAMS / "moving_tensors.cpp")
    assert execute(program, cwd=program.parent) == "patched rightly\n"


def test_attention_gives_the_runtimes_bits(run, tmp_path):
    x = torch.randn(2, 40, 128, dtype=torch.bfloat16)
    (want,) = run.load(run.export(AttentionBlock().bfloat16(), [x]))(to_numpy(x))
    if not run.device.chip:
        assert "cgCreateAttention" in execute(
            *CG_TRANSLATE,
            "--cg-to-cpp",
            input=execute(*CG_OPT, tmp_path / "model.mlir", "--cg-pipeline"),
        )
        return
    (got,) = run_project(
        build(tmp_path / "model.mlir", tmp_path, run.device.chip), tmp_path, [x.float().numpy()], 1
    )
    np.testing.assert_array_equal(got, want.astype(np.float32))


def test_gradients_give_the_runtimes_results(run_on_gpu, tmp_path):
    source, rng = PROGRAMS / "attention_passes.mlir", np.random.default_rng(0)
    x, w = (
        rng.standard_normal(shape).astype(np.float16) for shape in [(1, 2, 16, 8), (2, 2, 3, 3)]
    )
    inputs = [x, np.arange(4).reshape(1, 1, 1, 4), w]
    results = run_project(build(source, tmp_path, run_on_gpu.device.chip), tmp_path, inputs, 4)
    assert_results(results, run_on_gpu.load(source)(*inputs))


def test_conditionals_give_the_runtimes_bits(run_on_gpu, tmp_path):
    source = PROGRAMS / "control_flow.mlir"
    program = build(source, tmp_path, run_on_gpu.device.chip)
    for limit in (0, 20_000):
        inputs = [START, DOUBLING, TABLE, np.float32(limit)]
        for got, want in zip(
            run_project(program, tmp_path, inputs, 2), run_on_gpu.load(source)(*inputs), strict=True
        ):
            np.testing.assert_array_equal(got, want)
    endless = [START, 0 * DOUBLING, 0 * TABLE, np.float32(1000)]
    assert "index out of range" in run_project(program, tmp_path, endless, 2, fails=True)


def test_state_and_complex_numbers_give_the_runtimes_bits(run, tmp_path):
    x = torch.randn(1 << 10)
    run.load(run.export(Function(lambda x: torch.polar(x.abs(), torch.rand_like(x))), [x]))
    results = [run(x)[0] for _ in range(3)]
    assert not np.array_equal(results[1], results[2])
    if run.device.chip:
        (got,) = run_project(
            build(tmp_path / "model.mlir", tmp_path, run.device.chip), tmp_path, [x.numpy()], 1
        )
        np.testing.assert_array_equal(got, results[2])


def test_pytorchs_random_numbers_copies_and_fills_give_the_runtimes_bits(run, tmp_path):
    def function(x, y):
        return torch.dropout(x, 0.5, True) + torch.randn_like(x), y.clone(), torch.ones_like(x)

    chip, x, y = run.device.chip, torch.randn(1 << 19), torch.randn(1 << 20)
    compiled = torch.compile(function, backend="cg", options={"dump": tmp_path / "ir"})
    compiled(*(each.cuda() if chip else each for each in (x, y)))
    (source,) = (tmp_path / "ir").glob("*.mlir")
    arrays = {each.shape: each for each in (x.numpy(), y.numpy(), np.int64([1, 2]))}
    inputs = [arrays[each.shape] for each in get_bindings(run.load(source).program.plan)[:3]]
    want = run(*inputs)
    emitted = execute(*CG_TRANSLATE, "--cg-to-cpp", input=execute(*CG_OPT, source, "--cg-pipeline"))
    assert all(f"graph.{kind}(" in emitted for kind in ("launch", "copy", "fill"))
    if chip:
        got = run_project(build(source, tmp_path, chip), tmp_path, inputs, 3)
        np.testing.assert_array_equal(np.concatenate(got), np.concatenate(want))


def test_an_entry_of_an_exported_plan(device, tmp_path):
    layer, total, x = torch.nn.Linear(4, 3), torch.ones(3), torch.randn(9, 4)
    entries = {"other": lambda: total * 2, "add": lambda x: total.add_(layer(x).sum(0)) + 1}
    shapes = {"add": ({0: torch.export.Dim("rows")},)}
    cg_mlir.export(
        entries, {"other": (), "add": (x[:5],)}, tmp_path / "a.cg", dynamic_shapes=shapes
    )
    execute(
        *CG_TRANSLATE, tmp_path / "a.cg", "--cg-to-cpp", "--entry=add", "-o", tmp_path / "project"
    )
    program = build_project(tmp_path / "project")
    if device.chip:
        (got,) = run_project(program, tmp_path, [x.numpy()], 1)
        assert relative_error(got, 2 + 3 * layer(x).sum(0)) < 1e-5


def test_tensor_maps_on_hopper(gpu, tmp_path):
    if gpu.chip != "sm_90":
        pytest.skip("needs a Hopper GPU")
    (source := tmp_path / "gemm.mlir").write_text("""
      !x = tensor<1x300x512xf16>
      !w = tensor<1x512x256xf16>
      !y = tensor<1x300x256xf16>
      func.func @main(%x: !x, %w: !w) -> !y {
        %y = cg.gemm %x : !x by %w : !w -> !y
        return %y : !y
      }""")
    x, w = torch.randn(1, 300, 512).half(), torch.randn(1, 512, 256).half()
    (got,) = run_project(build(source, tmp_path, "sm_90a"), tmp_path, [x.numpy(), w.numpy()], 1)
    assert relative_error(got, x.double() @ w.double()) < 1e-3


def test_fused_convolution(gpu, tmp_path):
    (source := tmp_path / "fused.mlir").write_text("""
      !x = tensor<2x16x9x9xf16>
      !w = tensor<16x16x3x3xf16>
      !c = tensor<1x16x1x1xf32>
      func.func @main(%x: !x, %w: !w, %scale: !c, %bias: !c) -> !x {
        %y = cg.routine #cg.fused_convolution<scales = true,
            convolution = <strides = [1, 1], padding = [1, 1], dilations = [1, 1]>>
            (%x, %w, %scale, %bias, %x) : (!x, !w, !c, !c, !x) -> !x
        return %y : !x
      }""")
    x, w = torch.randn(2, 16, 9, 9).half(), torch.randn(16, 16, 3, 3).half()
    scale, bias = torch.randn(2, 1, 16, 1, 1)
    inputs = [each.numpy() for each in (x, w, scale, bias)]
    (got,) = run_project(build(source, tmp_path, gpu.chip), tmp_path, inputs, 1)
    sums = torch.conv2d(x.double(), w.double(), padding=1)
    assert relative_error(got, (sums * scale + bias + x).relu()) < 1e-3


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    compiled = execute(*CG_OPT, PROGRAMS / "checks.mlir", "--cg-pipeline")
    (tmp_path / "CMakeLists.txt").write_text("mine")
    assert "neither an empty folder nor an emitted project" in execute(
        *CG_TRANSLATE, "--cg-to-cpp", "-o", tmp_path, input=compiled, fails=True
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_project_can_be_emitted_again(tmp_path):
    translate(PROGRAMS / "checks.mlir", "--cg-to-cpp", tmp_path / "project")
    translate(PROGRAMS / "streams.mlir", "--cg-to-cpp", tmp_path / "project")
    assert "row_sums" in (tmp_path / "project" / "Program.cpp").read_text()


def test_a_failure_leaves_no_folder(tmp_path):
    compiled = execute(*CG_OPT, PROGRAMS / "host_step.mlir", "--cg-pipeline")
    errors = execute(
        *CG_TRANSLATE, "--cg-to-cpp", "-o", tmp_path / "project", input=compiled, fails=True
    )
    assert "host_step.mlir:7:12: emitted C++ cannot compute on the host" in errors
    assert not list(tmp_path.iterdir())
