import os
import subprocess
import sys


def test_graph_layers_leave_no_temporary_file(tmp_path):
    code = "from erc_stream.models.graph.geometric import *; GATConv(4, 4); TransformerConv(4, 4)"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    assert not list(tmp_path.glob("torch_geometric*"))
