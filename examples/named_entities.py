"""Keep the tags of a Hugging Face token classifier well formed (pip install transformers).

It downloads dslim/bert-base-NER. That seldom breaks the rule: the first sentence was picked because
it does, by changing an entity's kind midway.
"""

import argparse

import matplotlib.pyplot as plt
import torch
import transformers
from torch.distributions import Categorical

from suchthat import constraint
from suchthat.rules import Automaton, matches

NAME = "dslim/bert-base-NER"
SENTENCES = [
    "The Martin Luther King Memorial Library is on Abraham Lincoln Avenue",
    "The World Health Organization met in New York on Monday",
    "the bank of England and the new York Times disagreed",
    "Flights from Rio de Janeiro to san Francisco were cancelled",
    "THE UNITED NATIONS SENT AID TO SRI LANKA",
    "She read the Lord of the Rings at the university of Cape Town",
    "leonardo da Vinci painted the Mona Lisa in Florence",
    "We sailed from the Isle of Man to the gulf of Mexico",
]


def pretrained():
    model = transformers.AutoModelForTokenClassification.from_pretrained(NAME)
    return transformers.AutoTokenizer.from_pretrained(NAME), model


def untrained():
    """A tiny model of the same kind, which needs no download. Its words are spelled out."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    tags = ["O", *(f"{part}-{kind}" for kind in ("PER", "ORG", "LOC") for part in "BI")]
    sizes = {"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 1}
    config = transformers.BertConfig(
        vocab_size=len(pieces), id2label=dict(enumerate(tags)), **sizes
    )
    tokenizer = transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)})
    return tokenizer, transformers.BertForTokenClassification(config).eval()


def first_pieces(batch):
    """Where each word starts. The mask leaves out its other pieces, and the padding."""
    words = [[-1 if x is None else x for x in batch.word_ids(i)] for i in range(len(SENTENCES))]
    words = torch.tensor(words)
    return (words >= 0) & (words != words.roll(1, 1))


def draw(axis, title, chances, words, tags):
    axis.imshow(chances.T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axis.set_xticks(range(len(words)), words, rotation=45, ha="right")
    axis.set_yticks(range(len(tags)), tags)
    axis.set_title(title)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a tiny untrained model")
    torch.manual_seed(0)
    tokenizer, model = untrained() if parser.parse_args().quick else pretrained()
    tags = [model.config.id2label[i] for i in range(model.config.num_labels)]
    bio = Automaton.bio(tags)
    well_formed = constraint(lambda y: matches(y, bio))

    sentences = [sentence.split() for sentence in SENTENCES]
    batch = tokenizer(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
    with torch.no_grad():
        p, mask = Categorical(logits=model(**batch).logits), first_pieces(batch)
    q = well_formed.condition(p, mask=mask)  # to fine-tune, minimise -q.log_prob(labels)

    guesses = {"Word by word": p.mode, "Conditioned": q.mode}
    for name, guess in guesses.items():
        print(f"{name}: {well_formed.check(guess, mask=mask).float().mean():.1%} well formed")
    worst = well_formed.log_prob(p, mask=mask).argmin()
    for name, guess in guesses.items():
        pairs = zip(sentences[worst], guess[worst, mask[worst]], strict=True)
        print(f"{name}, on the hardest:", *(f"{word}/{tags[tag]}" for word, tag in pairs))

    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained", sharey=True)
    for axis, name, chances in zip(axes, guesses, (p.probs, q.marginals), strict=True):
        draw(axis, name, chances[worst, mask[worst]], sentences[worst], tags)
    figure.savefig("named_entities.png")
    print("Saved named_entities.png")
