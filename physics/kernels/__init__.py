"""What numba kernels are written in: an explicit vector type, and a padded layout."""
