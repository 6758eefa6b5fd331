# The recipe behind burgers/fno-residual: the paper's own loss, a scheme's residual, and no teacher.
equation: burgers
network: {kind: fno, layers: 4, width: 20, modes: 12, kernel: 3, comoving: true}
step: 0.01
horizon: 0.5
loss: {kind: residual, time: crank_nicolson, space: high_order}
unroll: [1, 4]
steps: 5000
batch: 32
optimizer: soap
learning_rate: 0.002
validate_every: 250
covers:
  until: 1.0
  members: 200
  inputs:
    - {distribution: fourier}
    - {distribution: fourier, coefficients: uniform}
    - {distribution: fourier, modes: 2}
    - {distribution: fourier, modes: 5, amplitude: 2.2}
    - {distribution: fourier, coefficients: uniform, amplitude: 1.6, offset: 1.2}
