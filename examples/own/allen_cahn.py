"""An equation of your own: the rate of change of (..., component, x, y) states on the periodic unit square."""


def rate(q, derivatives, diffusivity):
    """`derivatives.along(q, 0)` and `derivatives.along(q, 1)` would give ∂q/∂x and ∂q/∂y."""
    return diffusivity * derivatives.laplacian(q) + q - q**3
