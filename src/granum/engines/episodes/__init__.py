"""Reinforcement learning on arrays: one interaction loop, the update rules that it runs, and planning."""
