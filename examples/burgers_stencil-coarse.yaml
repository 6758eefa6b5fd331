# The recipe behind burgers/stencil-coarse, which stays on the given grid where shocks are thinner than a cell.
equation: burgers
problem: {viscosity: 0.005, grid: 64}
vary: {viscosity: [0.001, 0.01]}
inputs:
  - {distribution: fourier}
  - {distribution: fourier, amplitude: 2.4}
  - {distribution: fourier, modes: 1, amplitude: 2.4}
  - {distribution: fourier, modes: [2, 0], amplitude: 2.4}  # plane shocks, which stay strong longest
  - {distribution: fourier}
  - {distribution: fourier, modes: 8, amplitude: 2.4}
  - {distribution: fourier, modes: [0, 1], amplitude: 1.5}
network: {kind: stencil, pairs: 6, courant: 1.6, diffusion: 0.55}
step: 0.1
horizon: 1.0
loss: {kind: teacher, pool: 224, reuse: 24}
unroll: [1, 4]
steps: 5000
batch: 8
optimizer: soap
learning_rate: 0.02
validate_every: 250
validation_members: 56
covers:
  grids: [96, 128, 256]
  restarts: [0.1, 0.4]
  members: 256
  inputs:
    - {distribution: fourier}
    - {distribution: fourier, coefficients: uniform}
    - {distribution: fourier, amplitude: 2.4}
    - {distribution: fourier, amplitude: 0.1, offset: 0.1}
    - {distribution: fourier, modes: 1, amplitude: 2.4}
    - {distribution: fourier, modes: 8, amplitude: 2.4}
    - {distribution: fourier, modes: [1, 0], amplitude: 2.4}
    - {distribution: fourier, modes: [0, 3], amplitude: 2.4}
