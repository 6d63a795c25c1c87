from ..memory.named import Named
from .base import Call, Outputs, Way


def two_streams(call: Call, mine: Named, other: Named) -> Outputs:
    """Four calls are queued on each of two streams, and let go at the same moment."""
    import torch

    from .streams import head_start, hold_back, hold_up, lanes

    seconds, streams = head_start(call, other), lanes()
    while True:
        torch.cuda.synchronize()
        with torch.cuda.stream(streams[0]):
            hold_back(min(4 * seconds, 0.05))
            hold_up[(1,)]()
        streams[1].wait_stream(streams[0])
        results = []
        for _ in range(4):
            with torch.cuda.stream(streams[1]):
                call(other)
            with torch.cuda.stream(streams[0]):
                results.append(call(mine))
        torch.cuda.synchronize()
        yield from results


WAY = Way("two_streams", "beside a call on another stream", two_streams, repeats=8, by_chance=True)
