import pytest
import torch

pytest.register_assert_rewrite("eager", "steps")

from eager import require_gpu  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    # Past that limit Dynamo would run eager, and every comparison would pass.
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return require_gpu() if request.param == "cuda" else "cpu"


@pytest.fixture
def cuda():
    return require_gpu()


@pytest.fixture
def captures_data():
    """Dynamo keeps `.item()` and sizes that depend on data in its graph."""
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        yield
