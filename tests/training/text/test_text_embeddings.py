from erc_stream.inference.onnx import EXPORTER_VERSION
from erc_stream.models.bundle import open_bundle
from erc_stream.training.text.text_embeddings import build_vector_cache_name


def test_the_vector_cache_depends_on_the_exporter_version_the_bundle_and_the_device_type():
    support, general = open_bundle("support"), open_bundle("general")
    names = {
        build_vector_cache_name(support, "cpu"),
        build_vector_cache_name(support, "cpu", EXPORTER_VERSION + 1),
        build_vector_cache_name(general, "cpu"),
        build_vector_cache_name(support, "cuda:0"),
    }
    assert len(names) == 4
    assert build_vector_cache_name(support, "cuda:1") in names
