# The recipe behind burgers/resnet: a third of the paper's depth, with longer steps and a teacher.
equation: burgers
network: {kind: resnet, layers: 9, width: 32, comoving: true}
step: 0.025
horizon: 0.5
loss: {kind: teacher, pool: 2048, reuse: 32}
unroll: [2, 6]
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
