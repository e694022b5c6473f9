"""Network definitions. `nn.Module` attribute names are the keys of stored weights."""
