from ..memory.named import Named
from .base import Call, Outputs, Way


def side_stream(call: Call, mine: Named, other: Named) -> Outputs:
    """The operands get their values late, on a stream that the kernel was not warmed up on."""
    import torch

    from .streams import bytes_of, head_start, hold_back, hold_up, lanes, overwrite

    real = {name: bytes_of(tensor).clone() for name, tensor in mine.items()}
    seconds, stream = head_start(call, mine), lanes()[0]
    while True:
        overwrite(mine, other)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            hold_back(seconds)
            hold_up[(1,)]()
            overwrite(mine, real)
            outputs = call(mine)
        torch.cuda.synchronize()
        yield outputs


WAY = Way("side_stream", "on a side stream", side_stream, repeats=2)
