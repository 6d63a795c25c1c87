"""How a kernel is called: a file for each way, and the table of them. `base.py` lists what a way knows.

Only `streams.py` loads torch or Triton. The order of the table is that in which a search tries them.
"""

from . import graph, other_device, plain, producer, side_stream, two_streams

_TABLE = (
    plain.ONCE,
    plain.TWICE,
    side_stream.WAY,
    two_streams.WAY,
    graph.WAY,
    producer.WAY,
    other_device.WAY,
)
WAYS = {way.name: way for way in _TABLE}
GPU_WAYS = {name: way for name, way in WAYS.items() if way.on_gpu}
