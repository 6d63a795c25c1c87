"""The mutation operators. Each is given a node of a jit function, and yields what may stand in its place.

They leave out changes that could only be errors of type or shape, such as an address without its base.
"""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    node: ast.AST
    ancestors: tuple[ast.AST, ...]  # from the function down to the node's parent
    scope: frozenset[str]  # the function's arguments, and the variables that it has assigned by then


# A few words that tell a change from others in its statement, and the new code.
Changes = Iterator[tuple[str, str]]

_ADDRESSES = re.compile(r"base|at|[ab]_at|fields")
_STRIDES = re.compile(r"across|line|element|\w+_(stride|down|right)|scales\[[13]\]")
_CLAMPS = ("tl.minimum", "tl.maximum")
_SHAPING_CALLS = ("tl.arange", "tl.full", "_open", "_find")
_BOUNDARIES = {ast.Lt: "<=", ast.LtE: "<", ast.Gt: ">=", ast.GtE: ">"}
_ALIKE = (
    "m n",
    "i j",
    "row column",
    "rows columns",
    "tiles_m tiles_n",
    "start top",
    "alpha beta",
    "line element",
    "lane_stride k_stride",
    "a_k b_k",
    "a_step b_step",
    "a_index b_index",
    "a_matrix b_matrix",
    "a_strides b_strides",
    "a_scale_down a_scale_right",
    "b_scale_down b_scale_right",
    "a_scale_right b_scale_right",
    "PLAN.block_m PLAN.block_n",
    "strides[0] strides[1]",
    "scales[1] scales[3]",
)


def drop_mask(site: Site) -> Changes:
    """A load or store loses its mask, or one of its boundary checks."""
    match site.node:
        case ast.Call(args=[at, mask, _]) if _calls(site.node, "tl.load"):
            yield words(mask), f"tl.load({_text(at)})"
        case ast.Call(args=[at, value, mask]) if _calls(site.node, "tl.store"):
            yield words(mask), f"tl.store({_text(at)}, {_text(value)})"
        case ast.Tuple(elts=[first, second]) if getattr(site.ancestors[-1], "arg", "") == "boundary_check":
            yield f"dim-{words(first)}", f"({_text(second)},)"
            yield f"dim-{words(second)}", f"({_text(first)},)"


def drop_conjunct(site: Site) -> Changes:
    match site.node:
        case ast.BinOp(left, ast.BitAnd(), right) | ast.BoolOp(ast.And(), [left, right]):
            if not isinstance(left, ast.BinOp):  # the left of `a & b & c` is a site of its own
                yield words(left), _text(right)
            yield words(right), _text(left)


def drop_guard(site: Site) -> Changes:
    """A clamp or a `tl.where` gives its first value, or an `if` on a value known only at run time always holds."""
    match site.node, site.ancestors[-1]:
        case ast.Call(args=[value, bound]), _ if _calls(site.node, *_CLAMPS):
            yield words(bound), _text(value)
        case ast.Call(args=[condition, value, _]), _ if _calls(site.node, "tl.where"):
            yield words(condition), _text(value)
        case ast.Compare(ast.Name(), [operator]), ast.If(orelse=[]) if not isinstance(operator, ast.Is | ast.IsNot):
            yield words(site.node), "True"


def boundary(site: Site) -> Changes:
    """A comparison gains or loses its equality."""
    match site.node:
        case ast.Compare(left, [operator], [right]) if type(operator) in _BOUNDARIES:
            yield words(site.node), f"({_text(left)}) {_BOUNDARIES[type(operator)]} ({_text(right)})"


def off_by_one(site: Site) -> Changes:
    """The bound of a loop or a clamp moves by one, or a `+ 1` or `- 1` goes."""
    node, parent = site.node, site.ancestors[-1]
    if isinstance(node, ast.BinOp) and _is_sum(node) and _text(node.right) == "1":
        yield words(node), _text(node.left)
    elif isinstance(parent, ast.Call) and _calls(parent, "range", "tl.range", *_CLAMPS) and node is parent.args[-1]:
        yield f"{words(node)}-up", f"({_text(node)}) + 1"
        yield f"{words(node)}-down", f"({_text(node)}) - 1"


def swap(site: Site) -> Changes:
    """A size, index or stride is replaced by a like one. The sides of a tensor's shape are left alone."""
    node = site.node
    if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript) or not isinstance(node.ctx, ast.Load):
        return
    name = _text(node)
    if name.startswith("PLAN.") and any(_calls(ancestor, *_SHAPING_CALLS) for ancestor in site.ancestors):
        return
    for pair in map(str.split, _ALIKE):
        if name in pair:
            other = pair[1 - pair.index(name)]
            if re.split(r"\W", other)[0] in site.scope:
                yield f"{words(node)}-to-{words(ast.parse(other))}", other


def drop_term(site: Site) -> Changes:
    """An offset loses a term, or an update is not made."""
    match site.node:
        case ast.BinOp(left, operator, right) if _is_sum(site.node) and _text(right) != "1":
            if "tl.arange" not in _text(right):
                yield words(right), _text(left)
            if isinstance(operator, ast.Add) and isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult):
                yield words(left), _text(right)
        case ast.AugAssign(value=value):
            yield words(value), "pass"


def drop_stride(site: Site) -> Changes:
    """A stride is taken to be 1."""
    match site.node:
        case ast.BinOp(left, ast.Mult(), right):
            for stride, other in ((left, right), (right, left)):
                if _STRIDES.fullmatch(_text(stride)):
                    yield words(site.node), _text(other)


def flip_sign(site: Site) -> Changes:
    match site.node:
        case ast.BinOp(left, operator, right) if _is_sum(site.node) and _text(right) != "1":
            yield words(right), f"({_text(left)}) {'-' if isinstance(operator, ast.Add) else '+'} ({_text(right)})"
        case ast.AugAssign(target, ast.Add() | ast.Sub() as operator, value):
            yield words(value), f"{_text(target)} {'-' if isinstance(operator, ast.Add) else '+'}= {_text(value)}"


def overwrite(site: Site) -> Changes:
    """`+=` becomes `=`, or a dot forgets its accumulator."""
    match site.node:
        case ast.AugAssign(target, ast.Add(), value) if not _ADDRESSES.fullmatch(_text(target)):
            yield words(value), f"{_text(target)} = {_text(value)}"
        case ast.Call(function, [x, y, _], keywords) if _calls(site.node, "tl.dot"):
            yield "dot", _text(ast.Call(function, [x, y], keywords))


def drop_int64(site: Site) -> Changes:
    match site.node:
        case ast.Call(ast.Attribute(value, "to"), [dtype]) if _text(dtype) == "tl.int64":
            yield words(value), _text(value)


def narrow(site: Site) -> Changes:
    """A running sum or a cast passes through 16 bits, or a dot takes TF32."""
    through = "({}).to(tl.{}16).to({})".format
    match site.node:
        case ast.AugAssign(ast.Name("total"), ast.Add(), value):
            yield "sum", "total = " + through(f"total + {_text(value)}", "float", "tl.float32")
        case ast.Call(args=[_, _, _]) if _calls(site.node, "tl.dot"):
            yield "sum", through(_text(site.node), "float", "tl.float32")
        case ast.Call(ast.Attribute(value, "to"), [dtype]) if _text(dtype) == "tl.int32":
            yield words(value), through(_text(value), "int", "tl.int32")
        case ast.Call(ast.Attribute(value, "to"), [dtype]) if _text(dtype).endswith(("float32", "element_ty")):
            yield words(value), through(_text(value), "float", _text(dtype))
        case ast.Constant("ieee"):
            yield "tf32", "'tf32'"


OPERATORS: dict[str, Callable[[Site], Changes]] = {
    operator.__name__.replace("_", "-"): operator
    for operator in (
        drop_mask,
        drop_conjunct,
        drop_guard,
        boundary,
        off_by_one,
        swap,
        drop_term,
        drop_stride,
        flip_sign,
        overwrite,
        drop_int64,
        narrow,
    )
}


def words(node: ast.AST) -> str:
    """The first few names and numbers in some code, in a form that needs no quotes in a shell."""
    found = re.findall(r"\w+", _text(node))
    return "-".join([word for word in found if word not in ("tl", "PLAN", "to", "int32", "int64")][:3])


def _text(node: ast.AST) -> str:
    return ast.unparse(node)


def _calls(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and _text(node.func) in names


def _is_sum(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
