"""The torch.compile back end. docs/pytorch-internals.md follows a call through these modules."""
