"""The planted kernels load, and their faults hide from a friendly case."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.planted import CONTROLS, FAULTS
from gemmcheck import Domain
from gemmcheck.properties.space import Space
from gemmcheck.properties.specs.spec import op_named

ROOT = Path(__file__).parents[2]
SHOW_EVERYWHERE = {"listed.fp16_as_bf16", "tuned.trials_accumulate"}


def output_of(*arguments):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_entry_is_distinct_and_has_a_domain_that_suits_its_op():
    entries = (*FAULTS, *CONTROLS)
    assert len({each.name for each in entries}) == len({each.kernel for each in entries}) == len(entries)
    for each in entries:
        Space(op_named(each.op), Domain(dtypes=each.dtypes, **each.domain))
        assert each.needs in ("", "gpu", "two gpus")


def test_the_catalog_loads_no_torch():
    assert not {"torch", "triton"} & set(output_of("-c", "import sys, benchmarks.planted; print(*sys.modules)").split())


def test_each_kernel_resolves_and_is_right_on_a_friendly_case():
    wrong = json.loads(output_of(Path(__file__).with_name("planted_plain.py")).splitlines()[-1])
    assert set(wrong) <= SHOW_EVERYWHERE
