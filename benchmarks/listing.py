"""How long `rlharness list` takes on many runs. Run: python -m benchmarks.listing

One real run of PPO is copied in the database, with all of its settings, tags and metrics, into
groups of ten that each have a learning rate and scores of their own. Each time is that of the whole
command, and stands beside that of `list` on the one run.
"""

import argparse
import contextlib
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

COMMANDS = (
    ["list"],
    ["list", "--sort", "score"],
    ["list", "group-1*", "--where", "learning_rate<5e-4"],
    ["list", "--json"],
)


def seconds_of(words: list[str], folder: Path) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "rlharness", *words]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def copy_the_run(path: Path, runs: int) -> None:
    draws = random.Random(0)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.row_factory = sqlite3.Row

        def insert(table: str, row: dict[str, object]) -> None:
            marks = ", ".join("?" * len(row))
            database.execute(f"INSERT INTO {table} VALUES ({marks})", list(row.values()))

        tables = ("runs", "tags", "params", "latest_metrics")
        rows = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in tables}
        experiment = database.execute("SELECT * FROM experiments WHERE name = 'first'").fetchone()
        for number in range(runs - 1):
            group, seed = divmod(number, 10)
            name, place = f"group-{group}", {"experiment_id": 100 + group}
            if seed == 0:
                insert("experiments", {**experiment, **place, "name": name})
                learning_rate = 10 ** draws.uniform(-4, -2)
            run_id = uuid.UUID(int=draws.getrandbits(128)).hex
            own = {"rlharness.group": name, "rlharness.seed": seed, "seed": seed}
            own |= {"rlharness.score": draws.uniform(0, 500), "learning_rate": learning_rate}
            insert("runs", {**rows["runs"][0], **place, "run_uuid": run_id})
            for table in tables[1:]:
                for row in rows[table]:
                    value = own.get(row["key"], row["value"])
                    insert(table, {**row, "run_uuid": run_id, "value": value})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds_of(
            ["run", "ppo-cartpole", "--seeds=0", "--name=first", "--set=total_env_steps=4096"],
            folder,
        )
        alone = statistics.median(seconds_of(["list"], folder) for _ in range(3))
        print(f"list, on one run: {alone:.1f} s")
        copy_the_run(folder / ".rlharness" / "mlflow.db", runs)
        for words in COMMANDS:
            took = statistics.median(seconds_of(words, folder) for _ in range(3))
            print(f"{' '.join(words)}, on {runs:,}: {took:.1f} s, {took / alone:.1f} times that")
    print(f"each is the median of three; load {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
