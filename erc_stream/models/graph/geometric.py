"""The torch-geometric operators in use, without the library's import warning and temporary files."""

import warnings

with warnings.catch_warnings():
    # torch-geometric calls the deprecated torch.jit.script as it is imported.
    warnings.filterwarnings("ignore", message=".*torch.jit")
    from torch_geometric import nn
    from torch_geometric.utils import scatter, softmax

__all__ = ["GATConv", "TransformerConv", "scatter", "softmax"]


class _WithoutTemplates:
    """Disables unused TorchScript code generation, whose temporary files are never deleted."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass


class GATConv(_WithoutTemplates, nn.GATConv):  # type: ignore[misc]
    pass


class TransformerConv(_WithoutTemplates, nn.TransformerConv):  # type: ignore[misc]
    pass
