"""A hint says what to declare in the terms that the target was given in, and pasting it declares that."""

import shlex

import choosy
import pytest
import torch

import gemmcheck
from gemmcheck.cli.choose import chosen_tasks
from gemmcheck.cli.parser import build_parser
from gemmcheck.properties.declaring import Medium, written
from gemmcheck.run.check import check, settings_here
from gemmcheck.run.request import Request
from gemmcheck.targets.project import find_project

pytestmark = pytest.mark.usefixtures("untried_scripts")

DOMAINS = [
    {"dtypes": ["bf16", "fp16"]},
    {"multiples": {"n": 8, "k": 32}, "align": 16},
    {"ranges": {"m": (1, 24), "n": (0, 64), "k": (17, None)}},
    {"layouts": {"a": ["contiguous", "padded"], "b": ["transposed"]}},
    {"shapes": [{"n": 40, "k": 96}, {"n": 24, "k": 200}]},
    {"without": ["graph", "past_int32"]},
    {},
]


def by_command(folder, *arguments):
    return chosen_tasks(build_parser().parse_args(["verify", *arguments]), find_project(folder), {})


def by_project(folder, kernel, op, keys):
    table = f'[tool.gemmcheck.targets.mine]\nkernel = "{kernel}"\nop = "{op}"\n'
    (folder / "pyproject.toml").write_text(table + keys.replace(" and ", "\n"))
    return by_command(folder, "mine")


def by_call(**keywords):
    return Request(kernel="torch:addmm", op="addmm", **keywords).tasks(settings_here())


def claimed(tasks):
    return [(task.target.op, task.dtype, task.job().domain, task.target.precision) for task in tasks]


@pytest.mark.parametrize("more", [{}, {"spec": ["alpha=1", "beta=0/1"], "precision": ["tf32", "split_k_16bit"]}])
@pytest.mark.parametrize("domain", DOMAINS, ids=lambda domain: "-".join(domain))
def test_claims_read_back_as_they_were_from_each_medium(tmp_path, domain, more):
    flags, keys, keywords = (written(domain | more, medium) for medium in Medium)
    meant = claimed(by_call(domain=gemmcheck.Domain(**domain), **more))
    assert claimed(by_command(tmp_path, "torch:addmm", "--op", "addmm", *shlex.split(flags))) == meant
    assert claimed(by_project(tmp_path, "torch:addmm", "addmm", keys)) == meant
    assert claimed(eval(f"by_call({keywords})")) == meant


def test_a_fault_of_a_projects_target_names_the_key(tmp_path):
    tasks = by_project(
        tmp_path, f"{choosy.__file__}:whole_steps_only", "mm", 'dtypes = "fp32"\nranges = { n = "..64" }'
    )
    (fault,) = check(tasks).jobs[0].faults
    assert "declares it with multiples = { k = 16 }" in fault.message


def test_a_call_names_the_keyword_for_a_fault_and_for_a_learned_domain():
    def in_tf32(a, b):
        choosy.require(len(b) % 32 == 0 and len(a) <= 24)
        return choosy.exact(*((x.view(torch.int32) & -(2**13)).view(x.dtype) for x in (a, b)))

    with pytest.raises(gemmcheck.FaultFound) as raised:
        gemmcheck.verify(in_tf32, "mm", domain=gemmcheck.Domain(dtypes="fp32"))
    assert 'with precision="tf32"' in str(raised.value)
    assert 'domain=gemmcheck.Domain(multiples={"k": 32}, ranges={"m": ' in str(raised.value)
