"""What every layer shares: `Model`, problems and their variables, distributions, errors and progress."""
