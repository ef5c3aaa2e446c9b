"""Takes graphs that need gradients through AOTAutograd."""
