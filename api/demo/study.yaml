# One initial state, known only to within a tenth of its amplitude: where will its shocks be?
model: burgers/stencil
problem: {viscosity: 0.005}
inputs:
  initial: {distribution: perturbed, state: state.npy, scale: 0.2}
members: 4096
seed: 0
times: [0.1, 0.5, 1.0]
keep: fields
