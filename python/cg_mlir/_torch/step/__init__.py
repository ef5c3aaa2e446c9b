"""`compile_step`: the forward pass, the gradients and the update in one graph."""
