"""Conversion of a trained network to the files that are served."""
