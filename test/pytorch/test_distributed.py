"""DDP, FSDP2 and functional collectives under torchrun."""

import sys
from pathlib import Path

import pytest

from support import execute


@pytest.mark.parametrize(("backend", "ranks"), [("gloo", 2), ("nccl", 1)])
def test_ranks(backend, ranks, device, monkeypatch):
    if (backend, device) == ("nccl", "cpu"):
        pytest.skip("NCCL needs a GPU")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    )
    worker = Path(__file__).with_name("distributed_worker.py")
    output = execute(*torchrun, f"--nproc-per-node={ranks}", worker, backend, device, timeout=300)
    assert output.count("rank passed") == ranks
