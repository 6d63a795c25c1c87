from ..memory.named import Named
from .base import Call, Outputs, Way


def graph(call: Call, mine: Named, other: Named) -> Outputs:
    """A graph is captured and replayed with other values and group sizes, and then replayed with these."""
    import torch

    from .streams import bytes_of, lanes, overwrite

    real = {name: bytes_of(tensor).clone() for name, tensor in mine.items()}
    stream, captured = lanes()[1], torch.cuda.CUDAGraph()
    overwrite(mine, other)
    for warm_up_on in (torch.cuda.current_stream(), stream):
        with torch.cuda.stream(warm_up_on):
            call(mine)
        torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            captured.capture_begin()
            try:
                outputs = call(mine)
            finally:
                captured.capture_end()
    except Exception as error:
        raise NotImplementedError("the call cannot be captured in a CUDA graph") from error
    captured.replay()
    while True:
        overwrite(mine, real)
        captured.replay()
        yield [output.clone() for output in outputs]


WAY = Way(
    "graph",
    "in a graph that is replayed with other contents",
    graph,
    repeats=2,
    refusal="the call cannot be captured in a CUDA graph",
    replays=True,
    leaves_garbage=True,
)
