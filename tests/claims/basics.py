"""What the examples of sums, counts and Gaussians must print."""


def digit_sums(figures):
    assert figures["Held-out digit accuracy"][0] > 90


def downscaling(figures):
    assert max(figures["Constrained"][1:]) < 1e-3 < min(figures["Unconstrained"][1:])


def learning_to_explain(figures):
    learned, random = (
        figures[f"Held-out accuracy from 6 {kind} pixels"][0] for kind in ("learned", "random")
    )
    assert learned > random + 20


def subset_vae(figures):
    baseline = figures["Held-out loss of independent pixels"][0]
    assert figures["Held-out loss of the VAE (-ELBO)"][0] < baseline - 1


def weak_labels(figures):
    for task in ("proportions", "bags", "positives"):
        assert figures[f"Held-out accuracy from {task}"][0] > 80
