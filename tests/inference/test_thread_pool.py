import os
import subprocess
import sys

FORKING_SCRIPT = """
import multiprocessing, time
from erc_stream.inference.thread_pool import parallel_map

parallel_map(time.sleep, [0, 0])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(parallel_map, (abs, [-1, -2])).get(timeout=30))
"""


def test_a_forked_process_gets_its_own_pool():
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", FORKING_SCRIPT], env=environment, text=True)
    assert output == "[1, 2]\n"
