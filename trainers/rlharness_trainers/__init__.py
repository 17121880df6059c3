"""PPO and batched policy gradient, plugged into the harness as any other trainer is."""
