"""Drawings of plain records. Matplotlib is imported only when one is drawn."""
