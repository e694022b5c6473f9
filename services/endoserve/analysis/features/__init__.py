"""Handcrafted input features, which a card selects and training also uses."""
