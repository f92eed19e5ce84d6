"""Shared backbones and, for each task, a network, a decision rule and a Lightning module."""
