import gc
import time
from concurrent.futures import ThreadPoolExecutor

from harness.entries.compile import signatures
from harness.models.replies import parse_python

SOURCE = "def f(a):\n" + "    a = [[a, (a, a + 1)], {a: a}]\n" * 150


def test_threads_can_parse_at_the_same_time():
    def switch_threads(phase, info):
        time.sleep(0.0001)  # as any finalizer may, in the middle of a parse

    def both(_):
        return signatures(SOURCE.encode()), parse_python(SOURCE).body[0].name

    gc.callbacks.append(switch_threads)
    try:
        with ThreadPoolExecutor(3) as pool:
            found = set(pool.map(both, range(12)))
    finally:
        gc.callbacks.remove(switch_threads)
    assert found == {(("f(a)",), "f")}
