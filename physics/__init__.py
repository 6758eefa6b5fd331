"""Problems, discrete building blocks and the `Model` protocol. Imports no other part of Shoal."""
