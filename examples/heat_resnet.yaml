# The recipe behind heat/resnet, on the paper's own loss. Without biases the network scales exactly with its input.
equation: heat
inputs:
  - {distribution: hill}
  - {distribution: noise}
  - {distribution: hill, height: -1, width: 0.06, scatter: 0.2}
  - {distribution: noise, low: -1, high: 0.5}
  - {distribution: fourier, modes: 2}
  - {distribution: fourier, modes: 8, offset: 0}
  - {distribution: fourier, modes: 16, offset: 0.3}
network: {kind: resnet, layers: 5, width: 16, history: 3, bias: false}
step: 0.05
horizon: 0.5
loss: {kind: residual, time: crank_nicolson, space: central}
unroll: [1, 3]
steps: 3000
batch: 28
optimizer: soap
learning_rate: 0.002
precision: float32  # a step changes a hill by less than bfloat16 resolves
validate_every: 500
covers:
  until: 1.0
  inputs:
    - {distribution: hill}
    - {distribution: noise}
    - {distribution: hill, height: -0.01}
    - {distribution: hill, height: 100, width: 0.2}
    - {distribution: noise, low: -1}
    - {distribution: fourier, modes: 1}
    - {distribution: fourier, modes: [0, 4], offset: 0}
    - {distribution: fourier, modes: 12, offset: 0}
