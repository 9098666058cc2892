"""What the examples with Lightning and Hugging Face must print."""


def larger_digit(figures):
    assert figures["Held-out digit accuracy"][0] > 80


def named_entities(figures):
    assert figures["Word by word"][0] < 50 and figures["Conditioned"] == [100]
