# The highest water level behind a levee of uncertain shape, with the audit kept short.
model: levee/scinet
members: 65536
design: sobol
inputs:
  a: {distribution: uniform, low: -10, high: 10}
  n: {distribution: choice, values: [1, 2, 3, 4, 5, 6]}
exceedance: {d_star: [0.53]}
sensitivity: true
correct_with: {model: levee/solver, members: 32}
