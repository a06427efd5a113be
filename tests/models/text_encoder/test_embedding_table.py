import os

import pytest
import torch
from safetensors.torch import save_file

from erc_stream import ModelError
from erc_stream.models.text_encoder.embedding_table import EmbeddingTable, write_embedding_table


def test_a_truncated_table_is_named(tmp_path):
    save_file({"word_embeddings.weight": torch.arange(6.0).view(3, 2)}, tmp_path / "model.safetensors")
    write_embedding_table(tmp_path, tmp_path)
    table = EmbeddingTable(tmp_path, 2)
    assert table.read_rows([2, 0]).tolist() == [[4, 5], [0, 1]]

    os.truncate(tmp_path / "embeddings.float16", 10)

    with pytest.raises(ModelError, match="truncated; delete the directory"):
        table.read_rows([2, 0])
