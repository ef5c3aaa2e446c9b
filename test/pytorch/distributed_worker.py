"""One rank of test_distributed.py: `distributed_worker.py BACKEND DEVICE`, under torchrun."""

import copy
import sys
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._functional_collectives import all_gather_tensor, all_reduce
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

import cg_mlir
from eager import counting

backend, device = sys.argv[1:]
STRICT = {"backend": "cg", "options": {"strict": True}}


def mlp():
    return nn.Sequential(
        nn.Linear(16, 600), nn.Tanh(), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 16)
    )


class TwoTasks(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.heads = mlp(), nn.ModuleList([mlp(), mlp()])

    def forward(self, x, is_first):
        return self.heads[0 if is_first else 1](self.trunk(x).relu()).square().mean()


def get_batches():
    """This rank's, and all together."""
    batches = torch.randn(dist.get_world_size(), 8, 16, device=device)
    return batches[dist.get_rank()], batches.flatten(0, 1)


def data_parallel_with_a_different_task_each_step(splits_graphs):
    torch._dynamo.config.optimize_ddp = splits_graphs
    model = TwoTasks().to(device)
    reference = copy.deepcopy(model)
    wrapped = nn.parallel.DistributedDataParallel(
        model, find_unused_parameters=True, bucket_cap_mb=1
    )
    compiled = torch.compile(wrapped, **STRICT)
    for step in range(6):
        own, everything = get_batches()
        model.zero_grad()
        reference.zero_grad()
        with counting() as count:
            compiled(own, step % 2 == 0).backward()
        reference(everything, step % 2 == 0).backward()
        assert_close(*([each.grad for each in m.parameters()] for m in (model, reference)))
        assert (count.launches > 2) if splits_graphs else (count.launches == 2), count


def sharded_around_compiled_modules():
    model = nn.Sequential(mlp(), mlp()).to(device)
    reference = copy.deepcopy(model)
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    for block in model:
        block.forward = torch.compile(block.forward, **STRICT)
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizers = [torch.optim.SGD(each.parameters(), 0.5) for each in (model, reference)]
    for _ in range(3):
        with counting() as count:
            for each, optimizer, x in zip(
                (model, reference), optimizers, get_batches(), strict=True
            ):
                optimizer.zero_grad()
                each(x).square().mean().backward()
                optimizer.step()
        assert count.launches == 4, count
    for sharded, whole in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close(sharded.to_local(), whole.chunk(dist.get_world_size())[dist.get_rank()])


def write_step(model):
    optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1e-3)

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def whole_steps():
    """PyTorch runs the backward pass, so that each bucket's reduction overlaps with the next."""
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    for shards in (False, True):
        torch.compiler.reset()
        model = mlp().to(device)
        reference = copy.deepcopy(model)
        wrapped = (
            fully_shard(model, mesh=mesh) if shards else nn.parallel.DistributedDataParallel(model)
        )

        steps = cg_mlir.compile_step(write_step(wrapped)), write_step(reference)
        for _ in range(4):
            with counting() as count:
                for step, x in zip(steps, get_batches(), strict=True):
                    step(x)
            assert count.launches > 0, count
        for own, whole in zip(model.parameters(), reference.parameters(), strict=True):
            part = whole.chunk(dist.get_world_size())[dist.get_rank()]
            assert_close(*((own.to_local(), part) if shards else (own, whole)))


def collectives(launches):
    def function(x):
        total = all_reduce(x * 1, "sum", dist.group.WORLD)
        # Gloo's functional all-gather reads a GPU's memory from the host, and crashes in eager too.
        if (backend, device) == ("gloo", "cuda"):
            total = total * 2
        else:
            total = total + all_gather_tensor(x * 1, 0, dist.group.WORLD).view(-1, 5).sum(0)
        return all_reduce(total + x, "max", dist.group.WORLD) - 1

    compiled, ranks = torch.compile(function, backend="cg", fullgraph=True), dist.get_world_size()
    held = []
    for step in range(12):
        x = torch.full((5,), float(dist.get_rank() + step), device=device)
        # The tensors of each rank move at other times.
        held += [x] * (step % (2 + dist.get_rank()))
        with (
            warnings.catch_warnings(action="ignore", category=cg_mlir.FallbackWarning),
            counting() as count,
        ):
            result = compiled(x)
        assert result.tolist() == [2 * sum(range(step, step + ranks)) + step + ranks - 2] * 5
        assert step < 3 or count.launches == launches, count


dist.init_process_group(backend)
torch.manual_seed(0)
for splits_graphs in (True, False):
    torch.compiler.reset()
    data_parallel_with_a_different_task_each_step(splits_graphs)
sharded_around_compiled_modules()
whole_steps()
collectives(launches=2)
torch.compiler.reset()
cg_mlir.mark_capturable(torch.ops._c10d_functional.all_reduce)
cg_mlir.mark_capturable(torch.ops._c10d_functional.all_gather_into_tensor)
# Gloo takes a GPU's tensors through the host, which no graph can hold.
if (backend, device) != ("gloo", "cuda"):
    collectives(launches=1)
dist.destroy_process_group()
print("rank passed")
