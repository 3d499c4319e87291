"""Layered networks in float32.

`model` has the fitted record, `training` the steps of gradient descent, and `epochs` the loop that stops them.
"""
