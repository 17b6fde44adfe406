"""Each workload's inputs and reference output, kept on disk, and the check of an output."""

import hashlib
import json
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from workload import MODEL_KINDS, Row, Workload

HERE = Path(__file__).resolve().parent
PEERS = HERE.parents[1] / "target/peers"

#: Those of the conformance kit, and of the tests of whole models.
OPERATION_TOLERANCES = {"f32": 2e-5, "f16": 4e-3, "bf16": 3e-2, "i32": 0, "i64": 0}
MODEL_TOLERANCES = {"f32": 2e-4, "f16": 0.03, "bf16": 0.4}


@dataclass(frozen=True)
class Cost:
    """The least that a call must do."""

    flops: float
    bytes: float


def with_cases(rows: list[Row]) -> list[Row]:
    """Gives each workload its folder, and fills those that no earlier run did."""
    sources = ("make_cases.py", "networks.py", "primitives.py", "with_pytorch.py")
    recipe = b"".join((HERE / name).read_bytes() for name in sources)

    def placed(workload: Workload) -> Workload:
        digest = hashlib.sha256(recipe + repr(workload).encode()).hexdigest()
        return replace(workload, folder=str(PEERS / "cases" / digest[:16]))

    rows = [replace(row, workload=placed(row.workload)) for row in rows]
    missing = [asdict(row.workload) for row in rows if not is_made(row.workload)]
    if missing:
        print(f"Computing {len(missing)} references", file=sys.stderr)
        # In a process of its own, so that this one has no PyTorch and no pool of threads.
        command = [sys.executable, str(HERE / "make_cases.py")]
        subprocess.run(command, input=json.dumps(missing), text=True, check=True)
    return rows


def is_made(workload: Workload) -> bool:
    folder = Path(workload.folder)
    return (folder / "cost.json").exists() and (not workload.model or (folder / "model").exists())


def cost(workload: Workload) -> Cost:
    return Cost(**json.loads(Path(workload.folder, "cost.json").read_text()))


def tolerance(workload: Workload) -> float:
    tolerances = MODEL_TOLERANCES if workload.kind in MODEL_KINDS else OPERATION_TOLERANCES
    return tolerances[workload.dtype]


def error(workload: Workload, output: Path) -> float:
    """The largest `|got - want| / (|want| + rms(want))`. A wrong size or a NaN gives infinity."""
    want, got = np.load(Path(workload.folder, "expected.npy")), np.fromfile(output, "<f4")
    if got.size != want.size:
        return float("inf")
    got = got.reshape(want.shape)
    if workload.kind == "encode":
        is_real = np.arange(want.shape[1]) < np.array(workload.lengths)[:, None]
        got, want = got[is_real], want[is_real]
    rms = np.sqrt(np.mean(np.square(want), dtype=np.float64))
    worst = float(np.max(np.abs(got - want) / (np.abs(want) + np.float32(rms))))
    return worst if np.isfinite(worst) else float("inf")


def chooses_well(workload: Workload, output: Path) -> bool:
    """Whether each greedy token is, by the reference, at least half as likely as the likeliest.

    A 16-bit tolerance says little of logits, and rounding may rightly break a near tie either way.
    """
    want = np.load(Path(workload.folder, "expected.npy"))[0]
    chosen = np.fromfile(output, "<f4").reshape(want.shape).argmax(axis=1)
    return bool(np.all(want[np.arange(len(want)), chosen] >= want.max(axis=1) - np.log(2)))
