"""One matrix product, computed a tile at a time in registers, so that a last step can be fused into it."""
