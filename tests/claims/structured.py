"""What the examples of structured prediction must print."""


def _always_valid_and_more_often_right(plain, conditioned):
    assert plain[0] < 90 and conditioned[0] == 100
    assert conditioned[1] > plain[1] + 10


def consistent_entailment(figures):
    right, consistent = figures["Labels alone"]
    for name in ("Product t-norm", "Semantic loss"):
        assert figures[name][0] > right and figures[name][1] > consistent + 50


def entities_and_relations(figures):
    assert figures["With ontology"][0] > max(97, figures["Labels alone"][0] + 3)


def hierarchical_labels(figures):
    _always_valid_and_more_often_right(figures["Independent"], figures["Conditioned"])


def ranking(figures):
    _always_valid_and_more_often_right(figures["Independent"], figures["Conditioned"])


def semantic_roles(figures):
    _always_valid_and_more_often_right(figures["Word by word"], figures["Conditioned"])


def sudoku(figures):
    assert figures["Held-out puzzles that the network solves alone"][0] > 30
    assert figures["Solutions of the large puzzle"] == [40]  # as a backtracking search counts


def terrain_paths(figures):
    assert figures["Valid routes"] == [100]
    assert figures["Whole routes found"][0] > 20
