"""Correlation of sound and motion, and the solver, for `sem2015` and `align`. Nothing here loads torch."""
