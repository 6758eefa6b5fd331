# The paper's own recipe, for GPUs: 8,192 states, 120 epochs, and random unrolls from t = 0 of up to 100 steps.
# The paper gives neither its batch nor its Burgers window; the window is that of its heat example.
equation: burgers
states: 8192
network: {kind: resnet, layers: 27, history: 3}
step: 0.005
horizon: 0.5
loss: {kind: residual, time: crank_nicolson, space: central, penalty: squared, carry: false}
unroll: [2, 100]
epochs: 120
batch: 16
optimizer: adamw
learning_rate: 0.001
decay: 0.995
weight_decay: 0.0001
validate_every: 512
covers: {until: 1.0}
