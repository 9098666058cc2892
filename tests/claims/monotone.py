"""What the example of a monotone network must print."""


def loans(figures):
    assert figures["Network"][1] > 5
    assert figures["Envelope"][1] == figures["Both"][1] == 0
    assert figures["Both"][0] < figures["Network"][0]
