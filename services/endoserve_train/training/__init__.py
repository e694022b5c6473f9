"""Optimization loops, losses and threshold selection."""
