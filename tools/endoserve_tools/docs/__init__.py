"""Generates the reference pages and the images of docs/."""
