"""What the examples of world models must print."""


def missing_measurements(figures):
    assert figures["0% missing"][0] == figures["0% missing"][1]
    assert figures["80% missing"][0] > figures["80% missing"][1] + 5


def sufficient_pixels(figures):
    for _, pixels, probability, bound in figures["Image 0"], figures["Image 1"]:
        assert pixels <= 10
        assert bound <= probability > 0.98


def fair_hiring(figures):
    (right, a, b), (blindly, blind_a, blind_b) = figures["Fair"], figures["Blind to group"]
    assert right > blindly
    assert abs(a - b) < 4 < blind_a - blind_b
