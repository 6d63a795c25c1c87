"""Which tolerances a user's own tests should use, and what their present one is worth."""

from collections.abc import Callable, Iterator

from ..blocks import Block, Code, Section, Table, Text, grouped, of_the_first, printable
from ..results import Job
from ..tolerances import ELEMENTS, MARGIN, Kind, Tolerance, kinds

_PASTED = 4
_NAMES: dict[str, Callable[[Kind], object]] = {
    "op": lambda kind: kind.op,
    "dtype": lambda kind: kind.dtype,
    "to": lambda kind: "" if kind.out_dtype == kind.dtype else kind.out_dtype,
    "declaring": lambda kind: ",".join(kind.precision),
}


def advice(jobs: list[Job], present: Tolerance | None, std: float) -> Iterator[Block]:
    found = [kind for kind in kinds(jobs) if kind.ranges]
    if not all(job.is_one_product for job in jobs):
        yield Text("No tolerance is given where a reference is the judge: what is allowed differs for each element.")
    if jobs and not any(job.is_one_product for job in jobs):
        return
    if not found:
        yield Text("No tolerance can be given: no case was judged, or too little of a declared precision was measured.")
        return
    ranges = sorted({k for kind in found for k in kind.ranges})
    yield Text(f"For normal operands with a standard deviation of {std:g}, and a reference in fp64 or full fp32:")
    each_dtype = grouped(found, lambda kind: (kind.dtype, kind.out_dtype)).values()
    yield from [Code(_to_paste(own[0], std), "python") for own in each_dtype][:_PASTED]
    columns: dict[str, Callable[[Kind], object]] = {"rtol": lambda kind: f"{kind.rtol:g}"}
    for k in ranges:
        columns[f"atol, K ≤ {k}"] = lambda kind, k=k: f"{kind.atol(k, std):g}" if k in kind.ranges else ""  # type: ignore[misc]
    table = Table.of(found, _NAMES | columns | {"measured to K": lambda kind: kind.measured_to or "none"})
    yield Section("For each op, dtype and K", [table], folded=True)
    assumed = Text(
        "They assume:",
        [
            f"operands that are normal, with mean 0 and a standard deviation of {std:g} once they are scaled. "
            "atol grows with its square, and does not hold for data of one sign.",
            "a reference in fp64 or full fp32, from the same rounded operands, rounded once to the output's dtype.",
            f"a margin of {MARGIN} in atol, over the larger of the error measured here and that of a model of tensor "
            "cores. rtol allows one ulp, or four of fp32.",
            *["of a declared precision, that the kernel gives up no more than it did on this machine."]
            * any(kind.precision for kind in found),
        ],
    )
    hint = Text("To see what your present tolerance is worth, give it to gemmcheck report as --atol and --rtol.")
    yield Section("When they hold", [assumed, *[hint] * (not present)], folded=True)
    if present:
        yield Section(f"Your tolerance: {present}", list(_of_present(found, present, std)))


def _to_paste(kind: Kind, std: float) -> str:
    k = kind.ranges[len(kind.ranges) // 2]
    about = f"{kind.op.partition('+')[0]} in {kind.dtype}" + f" to {kind.out_dtype}" * (kind.out_dtype != kind.dtype)
    about += f", declaring {','.join(kind.precision)}" * bool(kind.precision)
    call = f"torch.testing.assert_close(out, reference, atol={kind.atol(k, std):g}, rtol={kind.rtol:g})"
    return f"# {printable(about, '')}, K up to {k}\n{call}"


def _of_present(found: list[Kind], present: Tolerance, std: float) -> Iterator[Block]:
    yield Text(f"On the same operands, and an output of {ELEMENTS:,} elements.")
    lines = [(kind, k) for kind in found for k in kind.ranges]
    # Ops with the same dtypes share a line.
    shared = grouped(lines, lambda line: (line[0].dtype, line[0].out_dtype, line[0].precision, line[1])).values()

    def fails(own: list[tuple[Kind, int]]) -> str:
        ops = [kind.op for kind, k in own if present.fails_a_right_kernel(kind, k, std)]
        return "no" if not ops else "YES" if len(ops) == len(own) else f"of {', '.join(ops)}"

    columns: dict[str, Callable[[list[tuple[Kind, int]]], object]] = {
        **of_the_first(of_the_first({name: cell for name, cell in _NAMES.items() if name != "op"})),
        "K": lambda own: own[0][1],
        "fails a right kernel": fails,
        "largest fault that it lets through": lambda own: present.lets_through(own[0][1], std),
    }
    yield Table.of(shared, columns)
