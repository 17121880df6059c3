"""The distributions, advantages and losses that all trainers share, in plain torch.

Each function is a few lines of maths with its equation, and gradients are left to autograd.
Losses are given for each sample, so that the caller decides how to average them. PPO's fast NumPy
path is tested against these functions.
"""
