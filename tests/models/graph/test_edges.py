from erc_stream.models.graph.arrays import build_edges


def test_each_new_turn_has_edges_from_itself_and_its_window_in_its_own_conversation():
    # Past nodes are 0, 1 and 2; new ones are 3, 4 and 5.
    edges = build_edges([(["a", "b"], ["a", "a"]), (["a"], ["b"])], 2)
    assert edges.T.tolist() == [
        # source, target, distance, same speaker
        [3, 0, 0, 1],
        [1, 0, 1, 0],
        [0, 0, 2, 1],
        [4, 1, 0, 1],
        [3, 1, 1, 1],
        [1, 1, 2, 0],
        [5, 2, 0, 1],
        [2, 2, 1, 0],
    ]
