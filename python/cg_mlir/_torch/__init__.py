"""The torch.compile back end. docs/pytorch-internals.md follows a call through these modules."""

import torch

from cg_mlir._errors import UnavailableError

# The modules import what older releases lack.
if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 11):
    raise UnavailableError(f"PyTorch is {torch.__version__}, and cg needs 2.11 or newer")
