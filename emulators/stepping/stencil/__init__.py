"""The learned stencil for Burgers: one formula, a CPU kernel and a torch module."""
