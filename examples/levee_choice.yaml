# Candidate levees, each built with an error in its amplitude. All meet the same errors.
model: levee/scinet
designs: levee_candidates.csv
offsets:
  a: {distribution: normal, std: 0.25}
members: 16384
design: sobol
correct_with: {members: 32}
