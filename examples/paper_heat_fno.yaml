# The paper's own recipe, for GPUs: 8,192 states, 120 epochs, and random unrolls from t = 0 of up to 50 steps.
# The paper does not give its batch.
equation: heat
states: 8192
network: {kind: fno, layers: 4, width: 20, modes: 12, history: 3}
step: 0.01
horizon: 0.5
loss: {kind: residual, time: crank_nicolson, space: central, penalty: squared, carry: false}
unroll: [2, 50]
epochs: 120
batch: 16
optimizer: adamw
learning_rate: 0.001
decay: 0.995
weight_decay: 0.0001
precision: float32
validate_every: 512
covers: {until: 1.0}
