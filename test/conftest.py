import gc
import re
from pathlib import Path

import pytest
import torch

from cg_mlir._runtime import Device
from support import Runner, get_share_seed, open_gpu


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the full-size models")
    parser.addoption(
        "--exports",
        type=Path,
        help="a folder that exported models are saved to, or read from where torch-mlir is missing",
    )


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"OpInfo's share is that of CG_TEST_SEED={get_share_seed()}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")


@pytest.fixture(autouse=True)
def reproducible(monkeypatch):
    monkeypatch.setenv("CG_CACHE_MB", "0")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with torch.no_grad():
        yield


@pytest.fixture
def gpu():
    return open_gpu()


@pytest.fixture(params=["host", "cuda"])
def device(request):
    return open_gpu() if request.param == "cuda" else Device.host(checking_seed=1)


@pytest.fixture
def run(request, device, tmp_path):
    folder = request.config.getoption("--exports")
    case = request.path.stem + re.sub(r"\b(host|cuda)\b", "", request.node.name)
    name = re.sub(r"\W+", "_", case)
    return Runner(device, tmp_path, folder and folder / name)


@pytest.fixture
def run_on_gpu(gpu, tmp_path):
    return Runner(gpu, tmp_path)


@pytest.fixture(autouse=True)
def sharing_the_gpu():
    """Workers that each kept the memory of their largest test would fill the GPU between them."""
    yield
    if torch.cuda.is_initialized() and torch.cuda.memory_reserved() > 1 << 30:
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
