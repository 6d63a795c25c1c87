"""An input for an entry of `benchmarks.quantised`, and its result in fp64. It encodes what the kernels decode.

A witness is `name=value` words. Each sets a size, or fills an operand with one value (a byte, for codes and block
scales), or is one of: `first_weight=`, each token's first routing weight; `idle=1`, no slot for expert 0, whose weights
are NaN; `stepped=`, an operand, or `all`, that has a gap after each element.
"""

import ast
import math

import torch
from torch.nn.functional import gelu, pad, silu

from benchmarks.quantised.kernels.formats import NF4

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
USUAL = {"t": 19, "e": 5, "topk": 3, "h": 160, "i": 96, "n": 136, "k": 160, "r": 12, "group_size": 64}
ACTIVATIONS = {
    "silu": silu,
    "gelu": gelu,
    "gelu_tanh": lambda gate: gelu(gate, approximate="tanh"),
    "relu2": lambda gate: gate.clamp(min=0) ** 2,
    "gpt_oss": lambda gate: silu(1.702 * gate) / 1.702,
}


def spread(values, size, length, dim=-1):
    return values.double().repeat_interleave(size, dim).narrow(dim, 0, length)


def stepped(tensor):
    plain = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    return torch.stack([plain, torch.ones_like(plain)], -1)[..., 0].view(tensor.dtype)


def swizzled(scales):
    *outer, rows, columns = scales.shape
    padded = pad(scales, (0, -columns % 4, 0, -rows % 128), value=0xFF)
    tiles = padded.reshape(-1, math.ceil(rows / 128), 4, 32, math.ceil(columns / 4), 4)
    return tiles.permute(0, 1, 4, 3, 2, 5).reshape(*outer, -1)


class Call:
    def __init__(self, entry):
        words = dict(word.split("=") for word in entry.witness.split())
        self.stepped = words.pop("stepped", "")
        self.given = USUAL | {name: ast.literal_eval(value) for name, value in words.items()}
        self.op, self.terms, self.dtype = entry.op, entry.terms, DTYPES[entry.dtype]
        self.random = torch.Generator().manual_seed(0)
        self.arguments, self.leaves = {}, {}
        out = getattr(self, entry.op)(*(self.given[size] for size in "tnk"))
        self.exact = [out.detach()]
        if "backward" in self.terms:
            self.grad = self.floats("grad", out.shape)
            self.exact += torch.autograd.grad(out, list(self.leaves.values()), self.grad.double())

    def results(self, kernel):
        arguments = {name: self.laid_out(name, value) for name, value in self.arguments.items()}
        leaves = [arguments[name].requires_grad_() for name in self.leaves]
        out = kernel(**arguments)
        if not leaves:
            return [arguments.get("out", out)]
        return [out.detach(), *torch.autograd.grad(out, leaves, self.laid_out("grad", self.grad))]

    def laid_out(self, name, value):
        if not isinstance(value, torch.Tensor):
            return value
        if self.stepped in (name, "all"):
            return stepped(value)
        return value.clone() if value.element_size() > 1 else value

    def floats(self, name, shape, size=1.0, dtype=None):
        drawn = size * torch.randn(shape, generator=self.random)
        return (drawn.fill_(self.given[name]) if name in self.given else drawn).to(dtype or self.dtype)

    def bytes(self, name, shape, low, high):
        drawn = torch.randint(low, high, shape, generator=self.random, dtype=torch.uint8)
        return drawn.fill_(self.given[name]) if name in self.given else drawn

    def operand(self, name, shape, size=1.0, dtype=None):
        self.arguments[name] = self.floats(name, shape, size, dtype)
        if name == "topk_weights" and "first_weight" in self.given:
            self.arguments[name][:, 0] = self.given["first_weight"]
        if name in ("w1", "w2") and "idle" in self.given:
            self.arguments[name][0] = math.nan
        exact = self.arguments[name].double()
        if "backward" in self.terms:
            self.leaves[name] = exact.requires_grad_()
        return exact

    def packed(self, codes, bits, dim):
        container = getattr(torch, self.terms["pack"])
        each = 8 * container.itemsize // bits
        fields = pad(codes.movedim(dim, -1), (0, -codes.shape[dim] % each), value=3).unflatten(-1, (-1, each)).long()
        if self.terms.get("pack_order") == "high":
            fields = fields.flip(-1)
        if self.terms.get("pack_order") == "awq":
            fields = fields[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return (fields << bits * torch.arange(each)).sum(-1).to(container).movedim(-1, dim)

    def integers(self, names, shape, form):
        bits, k, kind = int(form[-1]), shape[-1], self.terms.get("zero", "int")
        span = k if self.terms.get("scales") == "channel" else self.given["group_size"]
        groups = (*shape[:-1], math.ceil(k / span))
        dtype = torch.float32 if "scale_dtype" in self.terms else self.dtype
        codes, zero = self.bytes("codes", shape, 0, 2**bits), self.bytes("zero", groups, 0, 2**bits)
        scale = self.floats("scale", groups, 2 / 2**bits / k**0.5, dtype)
        if kind in ("float", "offset"):
            zero = self.floats("zero", groups, 4 if kind == "float" else 0.1, dtype)
        scales, zeros = spread(scale, span, k), spread(zero, span, k)
        if form == "nf4":
            exact, zero = torch.tensor(NF4).double()[codes.long()] * scales, None
        elif kind in ("none", "offset"):
            exact = (codes.double() - 2 ** (bits - 1)) * scales + zeros * (kind == "offset")
            zero = zero if kind == "offset" else None
        else:
            exact = (codes - zeros) * scales
        if "pack" in self.terms:
            codes = self.packed(codes, bits, -2 if self.terms.get("pack_axis") == "n" else -1)
            zero = self.packed(zero, bits, -2) if kind == "packed" else zero
        self.arguments |= dict(zip(names, (codes, scale, zero), strict=True))
        self.arguments["group_size"] = None if self.terms.get("scales") == "channel" else span
        return exact

    def fp8(self, name, shape):
        codes = self.floats(name, shape, dtype=torch.float8_e4m3fn)
        self.arguments[name] = self.bytes("codes", shape, 0, 1).view(codes.dtype) if "codes" in self.given else codes
        return self.arguments[name].double()

    def microscaled(self, name, shape, form):
        *outer, k = shape
        if form == "mxfp8":
            values = self.fp8(name, shape)
        else:
            pairs = self.bytes("codes", (*outer, k // 2), 0, 256)
            self.arguments[name] = pairs.view(torch.float4_e2m1fn_x2)
            codes = (pairs[..., None] >> torch.tensor([0, 4])).flatten(-2)
            exponent, half = codes >> 1 & 3, (codes & 1) / 2
            values = (1 - (codes >> 2 & 2)) * torch.where(exponent > 0, (1 + half) * 2.0 ** (exponent - 1), half)
        block, dtype, low, high = (16, "e4m3fn", 24, 56) if form == "nvfp4" else (32, "e8m0fnu", 124, 129)
        dtype, less = getattr(torch, f"float8_{dtype}"), 4 * (self.op == "moe")
        raw = self.bytes(f"{name}_scale", (*outer, k // block), low - less, high - less)
        self.arguments[f"{name}_scale"] = (swizzled(raw) if "swizzle" in self.terms else raw).view(dtype)
        return values * spread(raw.view(dtype), block, k)

    def weights(self, name, n, k):
        shape, form = (self.given["e"], n, k), self.terms.get("format")
        if form is None:
            return self.operand(name, shape, k**-0.5)
        if form.endswith(("fp4", "fp8")):
            return self.microscaled(name, shape, form)
        if form != "e4m3":
            return self.integers((name, f"{name}_scale", f"{name}_zero"), shape, form)
        tall, long = {"channel": (1, k), "tensor": (n, k), None: (128, 128)}[self.terms.get("scales")]
        scale = self.operand(f"{name}_scale", (shape[0], -(n // -tall), -(k // -long)), k**-0.5, torch.float32)
        return self.fp8(name, shape) * spread(spread(scale, long, k), tall, n, -2)

    def routing(self, t):
        """Each slot's local expert, and its weight."""
        e, topk, idle = self.given["e"], self.given["topk"], self.given.get("idle", 0)
        everywhere = e * (1 + ("expert_map" in self.terms))
        ids = idle + torch.rand(t, everywhere - idle, generator=self.random).argsort(1)[:, :topk].int()
        if "absent" in self.terms:
            ids[torch.rand(ids.shape, generator=self.random) < 0.3] = -1
        self.arguments["topk_ids"] = ids
        if "expert_map" in self.terms:
            places = (torch.randperm(everywhere, generator=self.random).int() - e).clamp(min=-1)
            self.arguments["expert_map"], ids = places, pad(places, (0, 1), value=-1)[ids]
        weights = self.operand("topk_weights", ids.shape, dtype=torch.float32)[..., None]
        return ids, weights**0 if self.terms.get("weight") == "none" else weights

    def by_expert(self, ids, rows, w, bias=None):
        out = rows.new_zeros(*ids.shape, w.shape[1])
        for expert in set(ids.flatten().tolist()) - {-1}:
            out[ids == expert] = rows[ids == expert] @ w[expert].T + (0 if bias is None else bias[expert])
        return out

    def routed_mm(self, t, n, k):
        a, b, (ids, weights) = self.operand("a", (t, k)), self.weights("b", n, k), self.routing(t)
        return self.by_expert(ids, a[:, None].expand(*ids.shape, k), b) * weights

    def moe(self, t, *_):
        (e, h, i), terms = (self.given[size] for size in "ehi"), self.terms
        layout, activation = terms.get("gate", "first"), terms.get("activation", "silu")
        n = i if layout == "none" else 2 * i
        x, w1, w2 = self.operand("x", (t, h)), self.weights("w1", n, h), self.weights("w2", h, i)
        b1, b2 = (self.operand("w1_bias", (e, n)), self.operand("w2_bias", (e, h))) if "bias" in terms else (None, None)
        ids, weights = self.routing(t)
        before, after = (weights, 1) if terms.get("weight") == "input" else (weights**0, weights)
        first = self.by_expert(ids, x[:, None] * before, w1, b1)
        halves = first.unflatten(-1, (i, 2)).unbind(-1) if layout == "interleaved" else first.split(i, -1)
        gate, *up = halves[::-1] if layout == "last" else halves
        cap, late_cap = (float(terms.get(name, "inf")) for name in ("clamp", "clamp_after"))
        hidden = ACTIVATIONS[activation](gate.clamp(max=cap)).clamp(max=late_cap)
        if up:
            hidden = hidden * (up[0].clamp(-min(cap, late_cap), min(cap, late_cap)) + (activation == "gpt_oss"))
        if "scaling" in terms:
            self.arguments["scaling"] = 2.5
        return (self.by_expert(ids, hidden, w2, b2) * after).sum(1) * self.arguments.get("scaling", 1)

    def lora(self, t, n, _):
        e, h, r = (self.given[size] for size in "ehr")
        x, a, b = self.operand("x", (t, h)), self.weights("a", r, h), self.weights("b", n, r)
        ids = torch.randint(-1, e, (t,), generator=self.random, dtype=torch.int32)
        self.arguments |= {"ids": ids.fill_(self.given["ids"]) if "ids" in self.given else ids, "scaling": 2.5}
        return self.operand("out", (t, n)) + 2.5 * self.by_expert(ids, self.by_expert(ids, x, a), b)

    def dequant_mm(self, m, n, k):
        names, form = ("q", "scale", "zero"), self.terms.get("format", f"int{self.terms.get('bits', 4)}")
        out = self.operand("a", (m, k)) @ self.integers(names, (n, k), form).T
        if self.terms.get("b") != "nk":
            turned = [name for name in names if self.arguments[name] is not None]
            self.arguments |= {name: self.arguments[name].T.contiguous() for name in turned}
        return out + self.operand("bias", (n,)) if "bias" in self.terms else out

    def stored(self, out):
        dtype = self.arguments["out_dtype"] = DTYPES[self.terms["out_dtype"].split("/")[-1]]
        if "out_scale" in self.terms:
            self.given.setdefault("out_scale", 0.375)
            out = out * self.operand("out_scale", (), dtype=torch.float32)
        return out.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)

    def mx_mm(self, m, n, k):
        form, self.arguments["a_scale"] = self.terms.get("format", "mxfp4"), None
        a = self.operand("a", (m, k)) if "a_dtype" in self.terms else self.microscaled("a", (m, k), form)
        return self.stored(a @ self.microscaled("b", (n, k), form).T)

    def scaled_mm(self, m, n, k):
        a = self.fp8("a", (m, k)) * self.operand("a_scale", (m, 1), dtype=torch.float32)
        return self.stored(a @ self.fp8("b", (k, n)) * self.operand("b_scale", (1, n), dtype=torch.float32))
