"""What the examples of densities in regions must print."""


def obstacles(figures):
    assert figures["PAL"][0] < figures["Gaussians"][0]
    assert figures["PAL"][1] == 0 < figures["Gaussians"][1] - 5


def round_obstacles(figures):
    assert figures["Mode within reach"][0] < figures["Mode"][0] < 1.2
    assert figures["Mode within reach"][1] == figures["Mode"][1] == 0


def ordered_quantiles(figures):
    assert figures["PAL"][0] < 0.3
    assert figures["PAL"][1] == 0 < figures["Normals"][1] - 20


def fair_offers(figures):
    assert figures["Margin 10"][0] > 0.7 and figures["Margin 10"][1] > 2
    assert figures["Margin 1"][1] <= 1 and figures["Margin 0.25"][1] <= 0.25
