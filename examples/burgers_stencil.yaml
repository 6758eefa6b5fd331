# The recipe behind burgers/stencil.
equation: burgers
problem: {viscosity: 0.005, grid: 64}
vary: {viscosity: [0.004, 0.01]}
inputs:
  - {distribution: fourier}
  - {distribution: fourier, amplitude: 2.4}
  - {distribution: fourier}
  - {distribution: fourier, modes: 2, amplitude: 2.2}
  - {distribution: fourier}
  - {distribution: fourier, modes: 7}
network: {kind: stencil, pairs: 8, courant: 1.3, diffusion: 0.55}
step: 0.1
horizon: 1.0
solver: {refinement: 1.5}
loss: {kind: teacher, pool: 256, reuse: 16}
unroll: [1, 3]
steps: 3000
batch: 8
optimizer: soap
learning_rate: 0.02
validate_every: 200
validation_members: 24
covers:
  grids: [96, 128, 256]
  restarts: [0.1, 0.4]
  members: 360
  inputs:
    - {distribution: fourier}
    - {distribution: fourier, coefficients: uniform}
    - {distribution: fourier, amplitude: 2.4}
    - {distribution: fourier, amplitude: 0.1, offset: 0.1}
    - {distribution: fourier, modes: 1, amplitude: 2.4}
    - {distribution: fourier, modes: 8, amplitude: 2.4}
