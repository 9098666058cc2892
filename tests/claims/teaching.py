"""What the examples of teachers must print."""


def em_mixtures(figures):
    pairs = zip(figures["Learned biases"], figures["True biases"], strict=True)
    assert max(abs(learned - true) for learned, true in pairs) < 0.025
    assert figures["Worst error in a centre"][0] < 0.2


def labels_and_a_rule(figures):
    alone = figures["Held-out accuracy from labels"][0]
    assert figures["Held-out accuracy from labels and the rule"][0] > alone + 5


def group_rates(figures):
    assert figures["No bound"][0] > 0.2
    assert abs(figures["Teacher"][0] - 0.05) <= 1e-6
    assert figures["Multiplier"][0] < 0.08
