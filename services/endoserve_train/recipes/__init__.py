"""One training recipe for each role and system, and the `fit` command that runs them."""
