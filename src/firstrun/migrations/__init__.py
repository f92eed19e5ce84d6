"""Turns what older formats stored into today's terms.

It runs when a file is loaded, so no method sees an older format. `folders` upgrades settings and
resumable trainings, `models` upgrades finished models, and `methods` holds the methods that only
such models use. `stale_tuning` recognises the broken models of one release. Only the public
functions import this package.
"""
