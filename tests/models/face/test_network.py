import numpy as np

from erc_stream.config import SHIPPED_FACE_BUNDLE
from erc_stream.models.face.classifier import ExpressionClassifier
from erc_stream.models.face.config import FACE_BUNDLE
from erc_stream.models.face.network import FaceNetwork


def test_the_onnx_graph_matches_torch_and_is_bit_identical_in_any_batch():
    faces = np.random.default_rng(0).integers(256, size=(5, 48, 48), dtype=np.uint8)
    classifier = ExpressionClassifier(SHIPPED_FACE_BUNDLE, "cpu")
    expected = FaceNetwork(FACE_BUNDLE.read_metadata(SHIPPED_FACE_BUNDLE)).eval().classify_faces(faces)

    actual = classifier.classify_faces(faces)

    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_array_equal(actual, [classifier.classify_faces([face])[0] for face in faces])
