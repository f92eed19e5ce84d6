"""What older formats stored, in today's terms. It runs when a file is loaded, so no method sees an older format.

`folders` upgrades settings and resumable trainings, `models` finished models, and `methods` holds the methods that
only such models use. Only the public functions import this package.
"""
