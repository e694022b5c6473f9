"""Converts model outputs into findings."""
