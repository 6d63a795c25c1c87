import ast
import gc

from gemmcheck.properties.syntax import parse


def test_no_collection_interrupts_a_parse():
    """Its callbacks would let another thread parse too, which Python 3.11 cannot bear."""
    source, during = "x = [[1]]\n" * 2000, []

    def note(phase, info):
        during.append(phase)

    gc.collect()
    gc.callbacks.append(note)
    try:
        tree = parse(source)
        seen = len(during)
    finally:
        gc.callbacks.remove(note)
    assert (isinstance(tree, ast.Module), gc.isenabled()) == (True, True)
    assert seen <= 2  # the one that was put off may follow at once
