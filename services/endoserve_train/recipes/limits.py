"""Limitations that the card of every polyp model states."""

POLYP_LIMITS = [
    "It most often misses small, flat and distant polyps.",
    "It was trained on still frames, mostly in white light, selected by their publishers.",
]
