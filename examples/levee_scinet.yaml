# The recipe of levee/scinet: the paper's configuration a, trained for longer. Without `data`, the shipped table is used.
equation: levee
network: {kind: scinet, latent: 2, width: 64, beta: 0}
held_out: 2000
epochs: 4000
batch: 512
learning_rate: 0.003
