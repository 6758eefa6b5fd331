equation: allen_cahn:rate
problem: {components: [u], grid: 16, diffusivity: 0.005}
inputs: [{distribution: fourier, modes: 2, amplitude: 1, offset: 0.3}]
network: {kind: resnet, layers: 5, width: 12}
step: 0.1
horizon: 1.0
loss: {kind: teacher, pool: 32, reuse: 100}
steps: 300
batch: 8
optimizer: soap
learning_rate: 0.005
validation_members: 8
covers: {members: 32}
