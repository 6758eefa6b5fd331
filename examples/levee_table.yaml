# The runs behind the shipped table. `python examples/levee.py table` runs this study, and adds the mirror twins.
# For even n, -a gives the mirror image of a, so only a >= 0 is listed. Coarse steps in a come first.
model: levee/solver
inputs: levee_designs.csv
