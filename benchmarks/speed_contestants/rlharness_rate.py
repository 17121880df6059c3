"""Our PPO's steady rate: its updates alone, in one group, without the harness."""

import dataclasses
import json
import sys
import time

from rlharness_trainers.ppo import PPO, PPOConfig

settings, seed_count = json.loads(sys.argv[1]), int(sys.argv[2])
config = PPOConfig(**{field.name: settings[field.name] for field in dataclasses.fields(PPOConfig)})
group = PPO.group(config, range(seed_count))
start = time.perf_counter()
while group.env_steps < config.total_env_steps:
    group.update()
print(json.dumps({"rate": seed_count * group.env_steps / (time.perf_counter() - start)}))
