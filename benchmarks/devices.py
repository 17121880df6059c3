"""Do checks give the right verdicts on a device? Run: python -m benchmarks.devices cuda"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.check_costs import git
from rlharness_core.checking.check import run_check
from rlharness_core.checking.model.options import build_request

SCRIPT = """\
import sys
import torch
from torch import nn

device, precision = sys.argv[1:]
torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
torch.manual_seed(0)
block = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.1, batch_first=True)
model = nn.Sequential(nn.Embedding(20, 32), block, nn.Linear(32, 20)).to(device, dtype)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for _ in range(10):
    logits = model(torch.randint(20, (8, 16), device=device)).float().flatten(0, 1)
    tokens = torch.multinomial(logits.detach().softmax(-1), 1)
    loss = -(logits.log_softmax(-1).gather(1, tokens) * (tokens % 2 - 0.5)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
EDITS = {
    "a comment": ("import sys", "import sys  # A comment.", ("identical", "rounding")),
    "a refactor": (".log_softmax(-1)", ".softmax(-1).log()", ("identical", "rounding")),
    "a bug": ("- 0.5", "- 0.49", ("changed",)),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="such as cuda or cpu")
    device = parser.parse_args().device
    subprocess.run(
        [sys.executable, "-c", f"import torch; torch.ones(1, device={device!r})"], check=True
    )
    wrong = 0
    with tempfile.TemporaryDirectory() as name:
        folder, script = Path(name), Path(name, "train.py")
        script.write_text(SCRIPT)
        for words in (("init",), ("add", "--all"), ("commit", "--message", "Base")):
            git(folder, *words)
        for precision in ("float32", "tf32", "bfloat16"):
            for edit, (old, new, right) in EDITS.items():
                script.write_text(SCRIPT.replace(old, new))
                command = [sys.executable, "train.py", device, precision]
                request = build_request(
                    None, {"folder": folder, "command": command, "cause_seconds": 0}
                )
                result = run_check(request, lambda: None)
                wrong += result.verdict not in right
                mark = "" if result.verdict in right else " (WRONG)"
                print(f"{precision}, {edit}: {result.verdict}{mark}, {result.summary}", flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
