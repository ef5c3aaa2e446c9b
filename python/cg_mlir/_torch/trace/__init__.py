"""Runs Dynamo's graph on fake tensors, and records the ATen ops that it dispatches."""
