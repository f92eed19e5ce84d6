"""HTML pages about a run or a model, and tables that compare runs.

`page` writes a run's page, and `mistakes` a model's, from the pieces in `parts`. `comparison` ranks
runs, with the tests in `significance`, and `markup` typesets the ranking. `held_out` reads a
model's held-out predictions.
"""
